"""Joins the pieces in which a server streams tool calls."""

import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import ToolCall, well_formed

MOST_CALLS = 1024


@dataclass
class Pieces:
    index: Any
    id: str = ""
    name: str = ""
    parts: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> str:
        return "".join(self.parts)

    def whole(self) -> ToolCall | None:
        """None if it was cut short, or is not a call at all."""
        arguments = well_formed(self.arguments).strip() or "{}"
        if not (self.name and is_json(arguments) and arguments.startswith("{")):
            return None
        return ToolCall(self.id or f"call_{secrets.token_hex(12)}", self.name, arguments)


def add_piece(calls: list[Pieces], piece: dict[str, Any]) -> None:
    """Some servers give every call the same index, or none, so a new id begins a new call too."""
    index, id_, function = piece.get("index"), piece.get("id") or "", piece.get("function") or {}
    same = (call for call in reversed(calls) if call.index == index)
    call = next(same, None)
    if call is None or (id_ and call.id and id_ != call.id):
        if len(calls) == MOST_CALLS:
            message = f"The server sent more than {MOST_CALLS:,} tool calls in one reply."
            raise LoadstoneError(message, "server_failed")
        calls.append(call := Pieces(index))
    arguments = function.get("arguments") or ""
    call.id = call.id or well_formed(str(id_))
    call.name = call.name or well_formed(str(function.get("name") or ""))
    call.parts.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
