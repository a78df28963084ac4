"""A repack's token ids, against those of the folder's own tokenizer."""

import json
import shutil

import pytest
import sentencepiece
import tokenizers
from tokenizers import AddedToken
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from loaders.engines.transformers.tokenizer import Tokenizer as NativeTokenizer
from loaders.repack.splitting import QWEN_2_SPLIT
from loaders.runtime import selfcheck
from tests.support.engines import open_engine, repacked
from tests.support.repacks import AWKWARD, assert_refused, assert_same_tokens
from tests.support.scripted import Bench
from tests.support.tiny import VOCABULARY_SIZE, edit_json, tiny_tokenizer

BYTE_LEVEL = ["gpt-2", "smollm", "llama-3", "qwen-2", "tekken", "phi-4", "gpt-4o"]
SENTENCEPIECE = ["spm-legacy", "spm-first", "spm-always", "spm-gemma"]


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "tiny")


def engine_with(folder, tokenizer=None):
    if tokenizer:
        tokenizer.save(str(folder / "tokenizer.json"))
    return open_engine("llama.cpp", repacked(folder, folder.parent))


def extended(style, pieces=(), merges=()):
    description = json.loads(tiny_tokenizer(style).to_str())
    model = description["model"]
    for piece in pieces:
        model["vocab"].setdefault(piece, len(model["vocab"]))
    model["merges"] = [*merges, *model["merges"]]
    return tokenizers.Tokenizer.from_str(json.dumps(description))


@pytest.mark.parametrize("style", BYTE_LEVEL + SENTENCEPIECE)
def test_each_kind_of_tokenizer_is_the_same_on_both_loaders(style, folder):
    edit_json(folder / "generation_config.json", eos_token_id=[1, 2])
    ours, theirs = engine_with(folder, tiny_tokenizer(style)), NativeTokenizer(folder)
    assert_same_tokens(folder, ours)
    assert ours.info.vocabulary == theirs.vocabulary
    assert ours.info.vocabulary.end_tokens == {1, 2}
    assert ours.info.vocabulary.adds_bos == style.startswith("spm")
    assert [*map(ours.token_bytes, range(512))] == [*map(theirs.token_bytes, range(512))]


@pytest.mark.known_fault("only one of the end tokens is honoured")
@pytest.mark.parametrize(
    ("in_config", "in_generation_config", "ends"),
    [(7, ["8", 9.0], {1, 3, 7, 8, 9}), ([7, 8], None, {1, 3, 7, 8}), (None, None, {1, 3})],
)
def test_a_reply_ends_at_any_token_that_a_file_or_the_template_names(
    folder, in_config, in_generation_config, ends
):
    """As in Llama 3, the end of a turn (3) is in no config. The tokenizer's own end is 1."""
    edit_json(folder / "config.json", eos_token_id=in_config)
    edit_json(folder / "generation_config.json", eos_token_id=in_generation_config)
    for engine in (engine_with(folder), open_engine("transformers", folder)):
        bench, reasons = Bench(engine), {}
        for token in (1, 3, 7, 8, 9):
            asked = {"logit_bias": {str(token): 100}, "max_tokens": 2}
            reasons[token] = bench.ask(**asked).end.finish_reason
        assert {token for token, reason in reasons.items() if reason == "stop"} == ends


def test_qwens_pattern_is_the_published_one():
    assert QWEN_2_SPLIT == PRETOKENIZE_REGEX


@pytest.mark.parametrize("style", ["gpt-2", "spm-legacy", "spm-first"])
def test_tokens_that_swallow_the_spaces_beside_them(style, folder):
    tokenizer = tiny_tokenizer(style)
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("<mask>", lstrip=True, normalized=False)])
    texts = ["<|user|>\nHi there <mask> the<|user|> \t", "<|user|>  <mask>", "a \n<mask><|user|>b"]
    assert_same_tokens(folder, engine_with(folder, tokenizer), texts)


def test_llama_cpp_makes_no_control_token_of_a_name_that_it_knows(folder):
    """Qwen has </s> as an ordinary word, and its <|fim_prefix|> is not special."""
    tokenizer = extended("qwen-2", ["<|endoftext|>"])
    tokenizer.add_tokens([AddedToken("<|fim_prefix|>", normalized=False)])
    engine = engine_with(folder, tokenizer)
    assert_same_tokens(folder, engine, ["a<|endoftext|>b<|fim_prefix|>c"])
    assert engine.info.vocabulary == NativeTokenizer(folder).vocabulary


def test_gemmas_runs_of_white_space(folder):
    tokenizer = extended("spm-gemma", ["▁▁", "▁▁▁"], [["▁▁", "▁"], ["▁", "▁"]])
    runs = ["▁▁", "▁▁▁", "\n", "\n\n", "\t"]
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in runs])
    engine, code = engine_with(folder, tokenizer), "if a:\n\n\n     b\t  c"
    assert_same_tokens(folder, engine, [*AWKWARD, code, "▁▁▁▁"])
    for each in (engine, NativeTokenizer(folder)):
        assert b"".join(map(each.token_bytes, each.encode(code))) == code.encode()


def test_an_added_token_that_the_model_has_no_row_for_stays_text(folder):
    tokenizer = tiny_tokenizer("gpt-2")
    spare = VOCABULARY_SIZE - tokenizer.get_vocab_size()
    tokenizer.add_special_tokens([*(f"<{n}>" for n in range(spare)), "<image_soft_token>"])
    engine = engine_with(folder, tokenizer)
    assert engine.encode(f"<{spare - 1}>") == [VOCABULARY_SIZE - 1]
    assert len(engine.encode("<image_soft_token>")) > 1


def train_sentencepiece(folder, **options):
    (folder / "tokenizer.json").unlink()
    as_llama = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    as_llama |= {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True}
    with (folder / "tokenizer.model").open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([selfcheck.TEXT, *AWKWARD[:4]]),
            model_writer=file,
            vocab_size=480,
            hard_vocab_limit=False,
            num_threads=1,
            minloglevel=2,
            **as_llama | options,
        )
    return sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))


@pytest.mark.parametrize("legacy", [True, False])
def test_a_folder_with_only_a_tokenizer_model(legacy, folder):
    original = train_sentencepiece(folder)
    added = {"480": {"content": "<|im_start|>", "special": True}, "481": {"content": "<|im_end|>"}}
    settings = {"tokenizer_class": "LlamaTokenizer", "legacy": legacy, "add_bos_token": True}
    edit_json(folder / "tokenizer_config.json", **settings, added_tokens_decoder=added)
    ours, theirs = engine_with(folder), NativeTokenizer(folder)
    assert ours.info.vocabulary == theirs.vocabulary
    for text in AWKWARD:
        assert ours.encode(text) == theirs.encode(text), text
    assert ours.encode(selfcheck.TEXT) == original.encode(selfcheck.TEXT)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_type": "unigram"}, "is not BPE"),
        ({"byte_fallback": False}, "has no byte tokens"),
        ({"normalization_rule_name": "nfkc"}, "normalises text"),
    ],
)
def test_other_sentencepiece_models_are_refused(options, cause, folder):
    train_sentencepiece(folder, **options)
    assert_refused(folder, cause)


def test_a_tokenizer_model_of_another_library_is_refused(folder):
    (folder / "tokenizer.json").unlink()
    assert_refused(folder, "a missing tokenizer.json")
    (folder / "tokenizer.model").write_text("IQ== 0\nIg== 1\n")
    assert_refused(folder, "not a SentencePiece model")


def test_an_unknown_way_of_splitting_text_is_refused(folder):
    tiny_tokenizer("unknown").save(str(folder / "tokenizer.json"))
    assert_refused(folder, r"unknown pre-tokenizer .*Punctuation")
