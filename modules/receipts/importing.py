"""Reads the receipts in a backup, which may be a stranger's, or have been edited."""

import functools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from loaders.sampling import Sampling
from loaders.settings import updated
from modules.receipts.receipt import Receipt

_TEXT_OR_NONE = (str, type(None))
# What a replay and the page rely on.
_SHAPE: dict[str, Any] = {
    "model": dict.fromkeys(("name", "path", "format", "stamp"), str) | {"sha256": _TEXT_OR_NONE},
    "loader": {"id": str, "environment": _TEXT_OR_NONE, "packages": dict},
    "plan": {"lora": _TEXT_OR_NONE},
    **dict.fromkeys(("hardware", "loadstone", "sampling", "extensions"), dict),
}


def imported_receipts(stated: Any) -> Iterator[Receipt]:
    """Those that are sound. A chat is worth having without the others."""
    for each in stated if isinstance(stated, list) else ():
        with suppress(ValueError, RecursionError, LoadstoneError):
            text = well_formed(json.dumps(each, ensure_ascii=False, allow_nan=False))
            if _is_sound(receipt := _adapter().validate_json(text)):
                yield replace(receipt, is_imported=True)


def _is_sound(receipt: Receipt) -> bool:
    making = receipt.making
    if texts := receipt.texts:
        updated(Sampling(), vars(texts.request.sampling))  # raises what is out of range
        if texts.request.template or texts.request.extensions:  # code, which no chat's has
            return False
    return (
        bool(re.fullmatch("[0-9a-f]{20}", receipt.id))
        and 10**6 < receipt.time < 2**32
        and _has_shape(
            making, _SHAPE | ({"adapter": {"stamp": str}} if "adapter" in making else {})
        )
        and all(_has_shape(each, {"defaults": dict}) for each in making["extensions"].values())
    )


def _has_shape(value: Any, shape: Any) -> bool:
    if not isinstance(shape, dict):
        return isinstance(value, shape)
    return isinstance(value, dict) and all(_has_shape(value.get(k), v) for k, v in shape.items())


@functools.cache
def _adapter() -> Any:
    from pydantic import TypeAdapter  # slow to import

    return TypeAdapter(Receipt)
