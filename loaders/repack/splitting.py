"""Recognises how a tokenizer.json prepares text for merging.

llama.cpp does not read such a description; it picks built-in code by name. A wrong name gives
other tokens and no error, so a description that matches none is refused.
"""

from dataclasses import dataclass
from typing import Any

from loaders.repack.stored import refusal

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_CASED = f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"
_WORDS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+"
_MARKS, _MARKS_AND_SLASHES = r" ?[^\s\p{L}\p{N}]+[\r\n]*", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"
_DIGIT, _DIGITS, _SPACES = r"\p{N}", r"\p{N}{1,3}", r"\s*[\r\n]+|\s+(?!\S)|\s+"

LLAMA_3_SPLIT = "|".join((_WORDS, _DIGITS, _MARKS, _SPACES))
QWEN_2_SPLIT = "|".join((_WORDS, _DIGIT, _MARKS, _SPACES))
TEKKEN_SPLIT = "|".join((*_CASED, _DIGIT, _MARKS_AND_SLASHES, _SPACES))
GPT_4O_SPLIT = "|".join(
    (*(f"{word}{_CONTRACTION}?" for word in _CASED), _DIGITS, _MARKS_AND_SLASHES, _SPACES)
)

# (the steps before merging, whether a whole word in the vocabulary skips merging) -> its name
BYTE_LEVEL_NAMES = {
    (("ByteLevel with words",), False): "gpt-2",
    (("single digits", "ByteLevel with words"), False): "smollm",
    ((f"split {LLAMA_3_SPLIT}", "ByteLevel"), True): "llama-bpe",
    ((f"split {LLAMA_3_SPLIT}", "ByteLevel"), False): "dbrx",
    ((f"split {QWEN_2_SPLIT}", "ByteLevel"), False): "qwen2",
    ((f"split {TEKKEN_SPLIT}", "ByteLevel"), True): "tekken",
    ((f"split {GPT_4O_SPLIT}", "ByteLevel"), False): "gpt-4o",
}
# The steps -> where a space goes in front: see `Splitting`.
SENTENCEPIECE_SPACES = {
    ("prepend ▁", "replace ' ' with ▁"): "regardless",
    ("Metaspace first",): "first",
    ("Metaspace always",): "always",
    ("Metaspace never",): "never",
    ("replace ' ' with ▁",): "never",
    ("replace ' ' with ▁", "split after spaces"): "never",  # Gemma's: no space is left to split at
}


@dataclass(frozen=True)
class Splitting:
    name: str | None  # llama.cpp's for a byte-level tokenizer; None for SentencePiece
    composes: bool
    # Before the first stretch of text or before each, unless it starts with one or regardless.
    space_before: str = "never"


def recognise(description: dict[str, Any]) -> Splitting:
    model = description["model"]
    if model.get("type", "BPE") != "BPE":
        raise refusal(f"its {model['type']} tokenizer")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(key):
            raise refusal(f"the tokenizer's setting {key}={model[key]!r}")
    if not isinstance(model["vocab"], dict) or not model["vocab"]:
        raise refusal("a tokenizer with no vocabulary")
    steps = (*_steps(description.get("normalizer")), *_steps(description.get("pre_tokenizer")))
    composes, skips_merges = steps[:1] == ("NFC",), bool(model.get("ignore_merges"))
    rest = steps[1:] if composes else steps
    if name := BYTE_LEVEL_NAMES.get((rest, skips_merges)):
        return Splitting(name, composes)
    if model.get("byte_fallback") and not skips_merges and rest in SENTENCEPIECE_SPACES:
        return Splitting(None, composes, SENTENCEPIECE_SPACES[rest])
    raise refusal(f"its unknown pre-tokenizer ({', '.join(steps) or 'none'})")


def _steps(step: Any) -> list[str]:
    """Names each step of a normalizer or pre-tokenizer by all that decides what it does."""
    match step:
        case None:
            return []
        case {"pretokenizers": list(inner)} | {"normalizers": list(inner)}:
            return [name for each in inner for name in _steps(each)]
        case {"type": "NFC"}:
            return ["NFC"]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return ["ByteLevel with words" if step.get("use_regex", True) else "ByteLevel"]
        case {"type": "Digits", "individual_digits": True}:
            return ["single digits"]
        # Every known pattern matches all of a text, so these two keep the same pieces.
        case {
            "type": "Split",
            "pattern": {"Regex": split},
            "behavior": "Isolated",
            "invert": False,
        } | {"type": "Split", "pattern": {"Regex": split}, "behavior": "Removed", "invert": True}:
            return [f"split {split}"]
        case {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}:
            return ["split after spaces"]
        case {"type": "Prepend", "prepend": text}:
            return [f"prepend {text}"]
        case {"type": "Replace", "pattern": {"String": old}, "content": new}:
            return [f"replace {old!r} with {new}"]
        case {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}:
            return [f"Metaspace {scheme}"]
        case {"type": kind}:
            return [f"other {kind}"]
    return ["other"]
