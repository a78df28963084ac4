"""Which columns a job reads, and the messages that it makes of them."""

import ast
import functools
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from loaders.settings import listed

ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_PLACE = re.compile(r"\{\{\s*([^{}\s][^{}\n]*?)\s*\}\}")

Turns = list[tuple[str, str]]  # roles and texts


class Entry(NamedTuple):
    place: str  # such as "Line 7"
    cells: Mapping[str, Any]  # by the names in `Columns.names` that it has
    problem: str = ""


@functools.lru_cache(maxsize=1024)
def folded(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


class Columns:
    """Those that a template names as {{column}}, or without one, `prompt` or `messages`."""

    def __init__(self, template: str | None = None) -> None:
        self.template = template
        self._pieces = _PLACE.split(template or "")  # text, a name, text...
        self._used = tuple(dict.fromkeys(self._pieces[1::2])) or ("prompt", "messages")
        self.names = tuple(dict.fromkeys(("id", *self._used)))
        if template is not None and len(self._pieces) == 1:
            message = "The prompt names no column. Put a column's name in it, as in {{text}}."
            raise LoadstoneError(message, "invalid_request")

    def lacking(self, header: Collection[str]) -> str:
        """The columns that are needed and not among those, in words."""
        present = set(map(folded, header))
        absent = [repr(name) for name in self._used if folded(name) not in present]
        if self.template is None and len(absent) < len(self._used):
            return ""
        return listed(absent, "or") if absent else ""

    def turns(self, cells: Mapping[str, Any]) -> Turns:
        if lacking := self.lacking(cells):
            raise LoadstoneError(f"It has no column {lacking}.")
        texts = {name: _as_text(cells.get(name)) for name in self._used}
        if not any(text.strip() for text in texts.values()):
            raise LoadstoneError(f"It has no text in {listed([*map(repr, self._used)], 'or')}.")
        if self.template is not None:  # in one pass, so that no cell is read as a template
            filled = (texts[piece] if i % 2 else piece for i, piece in enumerate(self._pieces))
            return [("user", well_formed("".join(filled)))]
        if texts["messages"].strip():
            return _conversation(texts["messages"])
        if isinstance(cells["prompt"], list):
            return _conversation(texts["prompt"])
        return [("user", well_formed(texts["prompt"]))]


def _as_text(cell: Any) -> str:
    if cell is None:
        return ""
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def _conversation(text: str) -> Turns:
    messages = _parsed(text)
    if not messages or not isinstance(messages, list):
        raise LoadstoneError('Its messages must be a JSON list of {"role": ..., "content": ...}.')
    return [_turn(number, message) for number, message in enumerate(messages, 1)]


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text, strict=False)
    with suppress(ValueError, RecursionError, SyntaxError, TypeError, MemoryError):
        return ast.literal_eval(text.strip())  # as pandas writes a list in a CSV file
    return None


def _turn(number: int, message: Any) -> tuple[str, str]:
    fields = message if isinstance(message, dict) else {}
    role, content = ROLES.get(folded(str(fields.get("role")))), fields.get("content")
    if not role:
        raise LoadstoneError(f"Its message {number} needs the role {listed([*ROLES], 'or')}.")
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if fields.get("tool_calls") or not all(isinstance(text, str | int | float) for text in texts):
        raise LoadstoneError(f"Its message {number} must have text, and only text, as its content.")
    return role, well_formed("\n".join(map(_as_text, texts)))
