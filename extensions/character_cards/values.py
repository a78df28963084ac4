"""Reads a card's values, which many programs have written, each with its own idea of the types."""

from typing import Any

ROLES = ("system", "user", "assistant")  # in the order of SillyTavern's numbers
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(texts(value))
    is_plain = isinstance(value, str | int | float) and not isinstance(value, bool)
    return str(value).replace("\r\n", "\n").strip() if is_plain else ""


def texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [each for item in items if not isinstance(item, list) and (each := text(item))]


def words(value: Any) -> list[str]:
    """A list, or one text with commas."""
    is_several = isinstance(value, str) and not value.lstrip().startswith("/")
    return texts(value.split(",") if is_several else value)


def number(value: Any, default: float) -> float:
    try:
        return default if value is None or not abs(float(value)) < 1e18 else float(value)
    except (TypeError, ValueError, OverflowError):
        return default


def count(value: Any, default: int = 0) -> int:
    return max(0, int(number(value, default)))


def flag(value: Any, default: bool = False) -> bool:
    return default if value is None else _TRUTHS.get(text(str(value)).lower(), default)


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def role(value: Any) -> str:
    if (name := text(value).lower()) in ROLES:
        return name
    return ROLES[index] if (index := count(value)) < len(ROLES) else "system"
