"""Writes a tokenizer.json as GGUF's tokenizer keys.

llama.cpp does not read a description of how text is split; it picks built-in code by name. A
wrong name gives other tokens and no error, so a tokenizer that matches none is refused.
"""

import re
from pathlib import Path
from typing import Any

import gguf

from loaders.model_folder import read_json
from loaders.repack.checkpoint import refusal
from loaders.repack.keys import END_TOKENS_KEY, SPACE_FIRST_KEY
from loaders.runtime.engine import Vocabulary
from loaders.runtime.vocabulary import read_vocabulary

LLAMA_3_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# (the steps before merging, whether a whole word in the vocabulary skips merging) -> its name
BYTE_LEVEL_NAMES = {
    (("ByteLevel with words",), False): "gpt-2",
    (("single digits", "ByteLevel with words"), False): "smollm",
    ((f"split {LLAMA_3_SPLIT}", "ByteLevel"), True): "llama-bpe",
}
SPACE_EVERYWHERE = ("prepend ▁", "replace ' ' with ▁")
SPACE_FIRST = ("Metaspace first",)
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


def write_tokenizer(writer: gguf.GGUFWriter, folder: Path, vocab_size: int) -> None:
    description = read_json(folder / "tokenizer.json")
    if not description:
        raise refusal("a missing tokenizer.json")
    model = description["model"]
    if model.get("type", "BPE") != "BPE":
        raise refusal(f"its {model['type']} tokenizer")
    vocabulary = read_vocabulary(folder, description)
    tokens, types = _token_table(description, vocabulary, vocab_size)
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    steps = (*_steps(description.get("normalizer")), *_steps(description.get("pre_tokenizer")))
    if name := BYTE_LEVEL_NAMES.get((steps, bool(model.get("ignore_merges")))):
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    elif model.get("byte_fallback") and steps in (SPACE_EVERYWHERE, SPACE_FIRST):
        writer.add_tokenizer_model("llama")
        writer.add_tokenizer_pre("default")
        writer.add_token_scores(_scores(tokens, merges))
        writer.add_add_space_prefix(steps == SPACE_EVERYWHERE)
        writer.add_bool(SPACE_FIRST_KEY, steps == SPACE_FIRST)
    else:
        raise refusal(f"its unknown pre-tokenizer ({', '.join(steps) or 'none'})")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    _write_special_tokens(writer, vocabulary)


def _token_table(
    description: dict[str, Any], vocabulary: Vocabulary, size: int
) -> tuple[list[str], list[gguf.TokenType]]:
    kind, model = gguf.TokenType, description["model"]
    table = {}
    for text, id_ in model["vocab"].items():
        is_byte = model.get("byte_fallback") and _BYTE_TOKEN.fullmatch(text)
        table[id_] = text, kind.BYTE if is_byte else kind.NORMAL
    for token in description.get("added_tokens", []):
        text = token["content"]
        if token.get("lstrip") or token.get("rstrip") or token.get("single_word"):
            raise refusal(f"the token {text!r}, which depends on the spaces around it")
        is_control = text in vocabulary.control_tokens
        table[token["id"]] = text, kind.CONTROL if is_control else kind.USER_DEFINED
    if max(table) >= size:
        raise refusal(f"a tokenizer with more tokens than the model's {size}")
    rows = [table.get(id_, (f"[PAD{id_}]", kind.UNUSED)) for id_ in range(size)]
    return [text for text, _ in rows], [type_ for _, type_ in rows]


def _scores(tokens: list[str], merges: list[list[str]]) -> list[float]:
    """SentencePiece merges the best score first, where tokenizer.json lists merges in order."""
    ranks: dict[str, int] = {}
    for rank, pair in enumerate(merges):
        ranks.setdefault("".join(pair), rank)
    return [-float(ranks.get(token, len(merges))) for token in tokens]


def _steps(step: dict[str, Any] | None) -> list[str]:
    """Names each step of a normalizer or pre-tokenizer by all that decides what it does."""
    match step:
        case None:
            return []
        case {"type": "Sequence"}:
            inner = step.get("pretokenizers") or step.get("normalizers") or []
            return [name for each in inner for name in _steps(each)]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return ["ByteLevel with words" if step.get("use_regex", True) else "ByteLevel"]
        case {"type": "Digits", "individual_digits": True}:
            return ["single digits"]
        case {
            "type": "Split",
            "pattern": {"Regex": split},
            "behavior": "Isolated",
            "invert": False,
        }:
            return [f"split {split}"]
        case {"type": "Prepend", "prepend": text}:
            return [f"prepend {text}"]
        case {"type": "Replace", "pattern": {"String": old}, "content": new}:
            return [f"replace {old!r} with {new}"]
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}:
            return [f"Metaspace {scheme}"]
    return [f"other {step['type']}"]


def _write_special_tokens(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    controls = vocabulary.control_tokens
    if vocabulary.eos_token not in controls:
        raise refusal("a tokenizer that names no end token")  # llama.cpp would pick one itself
    writer.add_eos_token_id(controls[vocabulary.eos_token])
    if vocabulary.bos_token in controls:
        writer.add_bos_token_id(controls[vocabulary.bos_token])
    writer.add_add_bos_token(vocabulary.adds_bos and vocabulary.bos_token in controls)
    writer.add_string(END_TOKENS_KEY, " ".join(map(str, sorted(vocabulary.end_tokens))))
    if vocabulary.template:
        writer.add_chat_template(vocabulary.template)
