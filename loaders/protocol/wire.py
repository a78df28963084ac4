"""Requests and events as bytes: one JSON line each, tagged by request."""

import dataclasses
import functools
import json
from typing import Any

from loaders.protocol.events import Event
from loaders.protocol.messages import Message, Tool, Toolbox
from loaders.protocol.requests import Request, Weighing, WorkerExtension
from loaders.sampling import Sampling

_PARTS = Message | Sampling | Tool | Toolbox | Weighing | WorkerExtension
_KINDS = {kind.__name__: kind for kind in (Request | Event | _PARTS).__args__}


def encode(request_id: int, body: Request | Event) -> bytes:
    return _ENCODER.encode([request_id, body]).encode("ascii") + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    request_id, body = _DECODER.decode(line.decode())
    return request_id, body


def _tagged(value: Any) -> dict[str, Any]:
    """Receipts store a `Generate` in this form, so its parts' names and defaults never change."""
    kind: type = type(value)
    fields = {n: each for n, default in _defaults(kind) if (each := getattr(value, n)) != default}
    return {"$kind": kind.__name__, **fields}


@functools.cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(item.name, item.default) for item in dataclasses.fields(kind)]


def _untagged(fields: dict[str, Any]) -> Any:
    if "$kind" not in fields:
        return fields
    kind = _KINDS[fields.pop("$kind")]
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


_ENCODER, _DECODER = json.JSONEncoder(default=_tagged), json.JSONDecoder(object_hook=_untagged)
