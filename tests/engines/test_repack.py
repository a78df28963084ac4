import hashlib
import json
import shutil
import subprocess
import sys

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from loaders.errors import LoadstoneError
from loaders.runtime.engine import Run
from modules.paths import ROOT
from tests.support.engines import open_engine, repacked
from tests.support.scripted import Bench
from tests.support.tiny import TEXTS, edit_json, tiny_model

LLAMA_3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def both_logits(folder, engine, tokens):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        expected = model(torch.tensor([tokens])).logits[0].numpy()
    engine.rewind(0, 0)
    return engine.forward([Run(0, tokens, len(tokens))])[0], expected


def assert_same_tokens(folder, engine):
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    for text in TEXTS:
        assert engine.encode(text) == theirs.encode(text, add_special_tokens=False), text


@pytest.fixture(scope="module")
def small_engine(small_model, tmp_path_factory):
    return open_engine("llama.cpp", repacked(small_model, tmp_path_factory.mktemp("repack")))


def test_a_real_models_logits_agree_with_transformers(small_model, small_engine):
    ours, theirs = both_logits(small_model, small_engine, small_engine.encode(" ".join(TEXTS)))
    log_ours, log_theirs = (torch.tensor(rows).log_softmax(-1) for rows in (ours, theirs))
    divergence = (log_theirs.exp() * (log_theirs - log_ours)).sum(-1)
    assert divergence.mean() < 1e-3
    assert (ours.argmax(-1) == theirs.argmax(-1)).mean() > 0.95


def test_a_real_models_token_ids_agree_with_transformers(small_model, small_engine):
    assert_same_tokens(small_model, small_engine)
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    theirs = transformers.AutoTokenizer.from_pretrained(small_model)
    expected = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    reply = Bench(small_engine).ask(messages[0]["content"], max_tokens=12)
    assert reply.end.prompt_tokens == len(expected)
    assert "Paris" in reply.text


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"tie_word_embeddings": True, "shard": "100KB"},
        {"dtype": torch.float16, "num_key_value_heads": 4},
        {"dtype": torch.bfloat16, "head_dim": 64},
        {"attention_bias": True, "mlp_bias": True},
        {"rope_parameters": {"rope_type": "linear", "factor": 4.0, "rope_theta": 1e5}},
        {"rope_parameters": LLAMA_3_ROPE},
        {"kind": "mistral", "sliding_window": None},
    ],
    ids=lambda settings: "+".join(settings) or "plain",
)
def test_each_variation_agrees_with_transformers(settings, tmp_path):
    folder = tiny_model(tmp_path / "tiny", **settings)
    engine = open_engine("llama.cpp", repacked(folder, tmp_path))
    ours, theirs = both_logits(folder, engine, list(range(10, 130)))
    assert np.abs(ours - theirs).mean() < 0.02 * theirs.std()


@pytest.mark.parametrize("style", ["gpt-2", "smollm", "llama-3", "spm-legacy", "spm-first"])
def test_each_kind_of_tokenizer_is_the_same_on_both_loaders(style, tmp_path):
    folder = tiny_model(tmp_path / "tiny", style=style)
    edit_json(folder / "generation_config.json", eos_token_id=[1, 2])
    ours = open_engine("llama.cpp", repacked(folder, tmp_path))
    theirs = open_engine("transformers", folder)
    assert_same_tokens(folder, ours)
    assert ours.info.vocabulary == theirs.info.vocabulary
    assert ours.info.vocabulary.end_tokens == {1, 2}
    assert ours.info.vocabulary.adds_bos == style.startswith("spm")
    assert [*map(ours.token_bytes, range(512))] == [*map(theirs.token_bytes, range(512))]


def test_the_weights_are_the_same_bits_and_the_folder_is_untouched(tmp_path):
    folder = tiny_model(tmp_path / "tiny", dtype=torch.bfloat16)

    def contents():
        return {file: hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir()}

    before = contents()
    written = {
        tensor.name: tensor for tensor in gguf.GGUFReader(repacked(folder, tmp_path)).tensors
    }
    source = safetensors.torch.load_file(folder / "model.safetensors")
    bits = source["model.layers.1.mlp.up_proj.weight"].view(torch.uint8).numpy()
    assert written["blk.1.ffn_up.weight"].data.tobytes() == bits.tobytes()
    assert contents() == before


def test_repacking_imports_no_torch(tiny_llama, tmp_path):
    code = (
        "import sys; from loaders.repack.convert import Repack, repack;"
        "repack(Repack(*sys.argv[1:]), print);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tiny_llama, tmp_path / "a"], check=True, cwd=ROOT)
    assert (tmp_path / "a").read_bytes().startswith(b"GGUF")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"hidden_act": "gelu"}, "hidden_act='gelu'"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "yarn RoPE"),
        ({"sliding_window": 8}, "sliding attention"),
        ({"num_hidden_layers": 1}, "unknown tensor model.layers.1"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"intermediate_size": 64}, "wrong shape"),
        ({"hidden_size": None}, "without hidden_size"),
    ],
)
def test_what_would_come_out_wrong_is_refused_by_name(change, cause, tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "tiny")
    edit_json(folder / "config.json", **change)
    with pytest.raises(LoadstoneError, match=cause):
        repacked(folder, tmp_path)
    assert not list(tmp_path.glob("*.gguf"))


def test_an_unknown_way_of_splitting_text_is_refused(tmp_path):
    with pytest.raises(LoadstoneError, match=r"unknown pre-tokenizer .*Punctuation"):
        repacked(tiny_model(tmp_path / "tiny", style="unknown"), tmp_path)


def test_files_saved_by_a_windows_editor_give_the_same_gguf(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama, tmp_path / "edited" / tiny_llama.name)
    for file, encoding in zip(
        sorted(folder.glob("*.json")), ["utf-16", "utf-8-sig"] * 2, strict=True
    ):
        text = json.dumps(json.loads(file.read_bytes()), indent=1, ensure_ascii=False)
        file.write_text(text, encoding=encoding, newline="\r\n")
    assert (
        repacked(folder, folder.parent).read_bytes() == repacked(tiny_llama, tmp_path).read_bytes()
    )
