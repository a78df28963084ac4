"""Real architectures and tokenizers at toy size, with random weights."""

import json

import gguf
import tokenizers
import torch
import transformers
from tokenizers import Regex, decoders, normalizers, pre_tokenizers, processors

from loaders.repack import splitting
from loaders.runtime import selfcheck
from tests.support.scripted import CHATML, CONTROLS

TEXTS = [
    "Hello, world! It's 2024, and they'll pay $1234567.89 for the other 100 things.",
    "  two spaces first,   three inside, and one last ",
    "def f(x):\n\treturn x**2  # square\r\n\n\n    pass",
    "naïve café, 日本語のテキスト, עברית, 🦊 and 👩‍👩‍👧",
    "<|im_start|>user\nHi there<|im_end|>\n<|im_start|> the end</s>",
    "\nI'M SHOUTING... (really?) -- the other one",
]
VOCABULARY_SIZE = 512
SHAPE = {"hidden_size": 128, "num_hidden_layers": 2, "initializer_range": 0.1}
ATTENTION = {"intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}


def tiny_model(
    folder,
    kind="llama",
    *,
    style="gpt-2",
    dtype=torch.float32,
    shard="1GB",
    trained=False,
    **config,
):
    usual = SHAPE if kind == "mamba" else SHAPE | ATTENTION | {"max_position_embeddings": 2048}
    special = {"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": None}
    settings = usual | special | {"vocab_size": VOCABULARY_SIZE} | config
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(kind, **settings)
    )
    for values in model.parameters():
        if values.ndim == 1:  # norms of all ones and biases of all zeros would hide a mix-up
            values.data += 0.2 * torch.randn_like(values)
    if trained:
        _learn(model, tiny_tokenizer(style).encode(selfcheck.TEXT * 2).ids)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tiny_tokenizer(style).save(str(folder / "tokenizer.json"))
    names = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": CHATML}
    (folder / "tokenizer_config.json").write_text(json.dumps(names))
    return folder


def _learn(model, tokens):
    """Just enough to pass the self-check, which random weights rightly fail."""
    batch, optimiser = torch.tensor([tokens]), torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(30):
        model(batch, labels=batch).loss.backward()
        optimiser.step()
        optimiser.zero_grad()


def tiny_tokenizer(style):
    return _sentencepiece(style) if style.startswith("spm") else _byte_level(style)


def _byte_level(style):
    model = tokenizers.models.BPE(ignore_merges=style in ("llama-3", "tekken"))
    tokenizer = tokenizers.Tokenizer(model)
    words = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split
    steps = {
        "gpt-2": [words],
        "smollm": [pre_tokenizers.Digits(individual_digits=True), words],
        "llama-3": [split(Regex(splitting.LLAMA_3_SPLIT), "isolated"), bytes_only],
        "qwen-2": [split(Regex(splitting.QWEN_2_SPLIT), "isolated"), bytes_only],
        "tekken": [split(Regex(splitting.TEKKEN_SPLIT), "isolated"), bytes_only],
        "phi-4": [split(Regex(splitting.LLAMA_3_SPLIT), "removed", invert=True), bytes_only],
        "gpt-4o": [split(Regex(splitting.GPT_4O_SPLIT), "removed", invert=True), bytes_only],
        "unknown": [pre_tokenizers.Punctuation(), words],
    }
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps[style])
    if style == "qwen-2":
        tokenizer.normalizer = normalizers.NFC()
    tokenizer.decoder = decoders.ByteLevel()
    _train(tokenizer, TEXTS, special_tokens=list(CONTROLS), initial_alphabet=words.alphabet())
    return tokenizer


def _sentencepiece(style):
    trained = tokenizers.Tokenizer(tokenizers.models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    single_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
    _train(trained, TEXTS[:2], special_tokens=[*CONTROLS, "<unk>", *single_bytes])
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True)
    )
    tokenizer.add_special_tokens([*CONTROLS, "<unk>"])
    if style == "spm-legacy":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        tokenizer.normalizer = normalizers.Sequence(steps)
    elif style == "spm-gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        scheme = "always" if style == "spm-always" else "first"
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return tokenizer


def _train(tokenizer, texts, **options):
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=400, show_progress=False, **options)
    tokenizer.train_from_iterator(texts, trainer)


def write_small_adapter(path, seed):
    """A GGUF adapter for the tiny Llama, which changes its replies but passes the self-check."""
    torch.manual_seed(seed)
    writer, width = gguf.GGUFWriter(path, "llama"), SHAPE["hidden_size"]
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    for half, shape in {"a": (4, width), "b": (width, 4)}.items():
        values = 0.15 * torch.randn(shape).numpy()
        writer.add_tensor(f"blk.1.attn_output.weight.lora_{half}", values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
