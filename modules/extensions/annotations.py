"""Holds a value from an extension to its type, and a dataclass to its annotations."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed

_NAMES = {tuple: "a list", float: "a number of 0 or more", int: "a whole number of 0 or more"}
_hints = functools.cache(get_type_hints)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"it gave {type(value).__name__}, not text")
    return well_formed(value)


def check(value: Any, kind: Any, what: str) -> None:
    """A list passes for a tuple, and every number is a size or a count."""
    origin, inner = get_origin(kind) or kind, get_args(kind)
    if origin is UnionType:
        check(value, next((k for k in inner if _is_a(value, k)), inner[0]), what)
    elif not _is_a(value, kind):
        expected = _NAMES.get(origin) or f"of the type {origin.__name__}"
        raise LoadstoneError(f"{what} must be {expected}, not {repr(value)[:60]}.")
    elif dataclasses.is_dataclass(value):
        for name, hint in _hints(origin).items():
            check(getattr(value, name), hint, f"{origin.__name__}.{name}")
    elif origin in (tuple, list, Mapping):
        for item in value:
            check(item, inner[0], f"Each of {what}")


def _is_a(value: Any, kind: Any) -> bool:
    origin = get_origin(kind) or kind
    if origin in (int, float):
        return isinstance(value, (int, origin)) and 0 <= value < math.inf
    return isinstance(value, (tuple, list) if origin in (tuple, list) else origin)
