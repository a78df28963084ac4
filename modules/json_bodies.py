"""Reads a request's JSON, for the API and the page alike.

What comes out is of a bounded size and depth, and can be stored, tokenised and written again.
"""

import json
import math
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed

DEPTH_LIMIT = 100
MOST_VALUES = 2_000_000  # since two bytes of a body can become a hundred in memory


def parse_body(data: bytes) -> dict[str, Any]:
    """An empty body is an empty object."""
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        if _has_too_many_values(text):
            message = f"The body holds more than {MOST_VALUES:,} values. Send fewer at once."
            raise LoadstoneError(message, "request_too_large")
        value = _mended(json.loads(text.strip() or "{}"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise LoadstoneError(f"The body is not valid JSON: {error}.", "invalid_request") from error
    if not isinstance(value, dict):
        raise LoadstoneError("The body must be a JSON object.", "invalid_request")
    return value


def _has_too_many_values(text: str) -> bool:
    """Counts the marks that open a value, outside the strings, without building anything."""
    if sum(map(text.count, ",[{")) <= MOST_VALUES:
        return False
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    if unescaped.count('"') > 4 * MOST_VALUES:  # each value a string, with a key
        return True
    return sum(map("".join(unescaped.split('"')[::2]).count, ",[{")) > MOST_VALUES


def _mended(value: Any, depth: int = 0) -> Any:
    if depth > DEPTH_LIMIT:
        raise _too_deep()
    if isinstance(value, str):
        return value if value.isascii() else well_formed(value)
    if isinstance(value, dict):
        return {_mended(key): _mended(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_mended(item, depth + 1) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} is not a number")
    return value


def _too_deep() -> LoadstoneError:
    return LoadstoneError(f"The body is nested more than {DEPTH_LIMIT} deep.", "invalid_request")
