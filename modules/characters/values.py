"""Gives the values in people's files the types that they were meant to have."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from loaders.errors import LoadstoneError
from loaders.settings import listed
from modules.files import decode_text
from modules.parsing import check_size, parse_document

_FLAGS = dict.fromkeys(["true", "yes", "on", "1"], True)
_FLAGS |= dict.fromkeys(["false", "no", "off", "0"], False)
# A comma inside a /pattern/ does not end it.
_LIST_ITEM = re.compile(r"\s*(/(?:\\.|[^/\\])+/[a-z]*(?=\s*(?:,|$))|[^,]+)")


def bad_file(problem: str) -> LoadstoneError:
    return LoadstoneError(problem, "bad_file")


def some(names: Sequence[str], most: int = 3) -> str:
    """For a message, however many and long they are."""
    shown = names if len(names) <= most + 1 else [*names[:most], f"{len(names) - most:,} more"]
    return listed([name[:120] for name in shown])


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list):
        return ", ".join(map(as_text, value))
    return json.dumps(value, ensure_ascii=False, default=str)


def readable(value: Any) -> str:
    """For a page or a prompt: one kind of line end, and no half of a surrogate pair."""
    return re.sub(r"\r\n?", "\n", as_text(value)).encode(errors="replace").decode()


def as_texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value] if value != "" else []
    return [as_text(item) for item in items if item is not None]


def as_words(value: Any) -> list[str]:
    """A list, or one text with commas."""
    if not isinstance(value, str):
        return as_texts(value)
    return [word.strip() for word in _LIST_ITEM.findall(value) if word.strip()]


def as_number(value: Any) -> int | float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    if type(value) is int:
        return value
    return int(number) if number.is_integer() else number if math.isfinite(number) else None


def as_whole(value: Any) -> int | None:
    return None if (number := as_number(value)) is None else int(number)


def as_flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).strip().lower())


def plain(document: Any) -> Any:
    """A copy that JSON can hold. YAML has dates too."""

    def copy(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): copy(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [copy(each) for each in value]
        if isinstance(value, float):
            return value if math.isfinite(value) else None
        return value if value is None or isinstance(value, str | int) else str(value)

    check_size(document)
    return copy(document)


def parse(data: bytes) -> Any:
    """JSON, or YAML in which `name: No` and `version: 1.10` stay as they were written."""
    import yaml  # slow to import

    document, text = parse_document(data), decode_text(data)
    if not isinstance(document, dict) or text.lstrip().startswith("{"):
        return document
    return _as_written(
        plain(document), yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    )


def _as_written(value: Any, written: Any) -> Any:
    if isinstance(value, dict) and isinstance(written, dict):
        return {key: _as_written(each, written.get(key)) for key, each in value.items()}
    if isinstance(value, list) and isinstance(written, list):
        return list(map(_as_written, value, written))
    is_guessed = isinstance(value, int | float) and isinstance(written, str)
    return written if is_guessed and as_text(value) != written.lower() else value


def json_bytes(document: Any) -> bytes:
    """Half a surrogate pair, which UTF-8 cannot hold, comes out as JSON's own escape."""
    text = json.dumps(document, ensure_ascii=False, indent=2)
    return f"{text}\n".encode(errors="backslashreplace")
