"""Requests and events as bytes: one JSON line each, tagged by request."""

import dataclasses
import functools
import json
from contextlib import suppress
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol.events import Event, Note
from loaders.protocol.messages import Message, Tool, Toolbox
from loaders.protocol.requests import Request, Weighing, WorkerExtension
from loaders.sampling import Sampling

UNKNOWN_LINE = "unknown_line"  # the code for a kind or a field that this version never heard of

_BODIES = Request | Event
_PARTS = Message | Sampling | Tool | Toolbox | Weighing | WorkerExtension
_KINDS = {kind.__name__: kind for kind in (_BODIES | _PARTS).__args__}


def encode(request_id: int, body: Request | Event) -> bytes:
    return _ENCODER.encode([request_id, body]).encode("ascii") + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    with suppress(ValueError, RecursionError):
        match _DECODER.decode(line.decode()):
            case [int(request_id), body] if isinstance(body, _BODIES):
                return request_id, body
    raise LoadstoneError("A request or an event is garbled.")


def _tagged(value: Any) -> dict[str, Any]:
    """Receipts store a `Generate` in this form, so its parts' names and defaults never change."""
    kind: type = type(value)
    fields = {n: each for n, default in _defaults(kind) if (each := getattr(value, n)) != default}
    if kind is Note:  # as text, since an extension's own JSON may have a "$kind"
        fields["value"] = json.dumps(value.value)
    return {"$kind": kind.__name__, **fields}


@functools.cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(item.name, item.default) for item in dataclasses.fields(kind)]


def _untagged(fields: dict[str, Any]) -> Any:
    if "$kind" not in fields:
        return fields
    try:
        if (kind := _KINDS[fields.pop("$kind")]) is Note:
            return Note(fields["extension"], json.loads(fields["value"]))
        return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
    except (KeyError, TypeError) as error:
        message = "A request or an event is from another version of Loadstone."
        raise LoadstoneError(message, UNKNOWN_LINE) from error


_ENCODER, _DECODER = json.JSONEncoder(default=_tagged), json.JSONDecoder(object_hook=_untagged)
