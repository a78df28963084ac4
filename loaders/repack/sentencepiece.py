"""Reads a tokenizer.model into the form of a tokenizer.json, with scores in place of merges.

It is a protocol buffer, of which only a few fields matter. The numbers are those in
sentencepiece_model.proto.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from loaders.model_folder import read_description, read_json
from loaders.repack.stored import refusal

SCORES = object()  # a key that no file can have
_PIECE, _TRAINER, _NORMALISER = 1, 2, 3  # of the model
_TEXT, _SCORE, _TYPE = 1, 2, 3  # of a piece
_ALGORITHM, _SPACE_AS_SUFFIX, _BYTE_FALLBACK = 3, 24, 35  # of the trainer
_CHARACTER_MAP, _ADDS_SPACE, _MERGES_SPACES = 2, 3, 4  # of the normaliser
_BPE = 2
_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4


def describe_sentencepiece(folder: Path) -> dict[Any, Any]:
    try:
        fields = list(_fields(read_description(folder / "tokenizer.model") or b""))
        pieces = [dict(_fields(value)) for number, value in fields if number == _PIECE]
        trainer, normaliser = (dict(_fields(dict(fields)[n])) for n in (_TRAINER, _NORMALISER))
        texts = [piece[_TEXT].decode() for piece in pieces]
        scores = [struct.unpack("<f", piece.get(_SCORE, bytes(4)))[0] for piece in pieces]
    except (LookupError, ValueError, TypeError, AttributeError, struct.error) as error:
        raise refusal("a tokenizer.model that is not a SentencePiece model") from error
    for is_unknown, what in (
        (trainer.get(_ALGORITHM) != _BPE, "is not BPE"),
        (not trainer.get(_BYTE_FALLBACK), "has no byte tokens"),
        (trainer.get(_SPACE_AS_SUFFIX), "puts spaces after words"),
        (normaliser.get(_CHARACTER_MAP) or normaliser.get(_MERGES_SPACES, 1), "normalises text"),
    ):
        if is_unknown:
            raise refusal(f"a tokenizer.model that {what}")
    settings = read_json(folder / "tokenizer_config.json")
    scheme = "always" if settings.get("legacy") else "first"
    if not normaliser.get(_ADDS_SPACE, 1) or settings.get("add_prefix_space") is False:
        scheme = "never"
    if not texts:
        raise refusal("a tokenizer.model that has no tokens")
    return {
        SCORES: scores,
        "model": {
            "vocab": {text: id_ for id_, text in enumerate(texts)},
            "byte_fallback": True,
        },
        "added_tokens": _added_tokens(folder, pieces, settings),
        "pre_tokenizer": {
            "type": "Metaspace",
            "replacement": "▁",
            "prepend_scheme": scheme,
            "split": False,
        },
        "post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {}}]},
    }


def _added_tokens(
    folder: Path, pieces: list[dict[int, Any]], settings: dict[str, Any]
) -> list[dict[str, Any]]:
    added = {
        id_: {"content": piece[_TEXT].decode(), "special": piece[_TYPE] != _USER_DEFINED}
        for id_, piece in enumerate(pieces)
        if piece.get(_TYPE) in (_UNKNOWN, _CONTROL, _USER_DEFINED)
    }
    special = settings.get("additional_special_tokens") or ()
    for text, id_ in read_json(folder / "added_tokens.json").items():
        added.setdefault(id_, {"content": text, "special": text in special})
    listed = settings.get("added_tokens_decoder") or {}
    added |= {int(id_): token for id_, token in listed.items()}
    return [{"special": False, **token, "id": id_} for id_, token in added.items()]


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, and its value: a whole number, or bytes."""
    place = 0
    while place < len(message):
        tag, place = _varint(message, place)
        number, form = divmod(tag, 8)
        value, end = _varint(message, place) if form in (0, 2) else ({1: 8, 5: 4}[form], place)
        place = end + value if form else end
        yield number, message[end:place] if form else value


def _varint(data: bytes, place: int) -> tuple[int, int]:
    value = 0
    for length in range(10):
        value |= (data[place + length] & 127) << 7 * length
        if data[place + length] < 128:
            return value, place + length + 1
    raise ValueError("a number is too long")
