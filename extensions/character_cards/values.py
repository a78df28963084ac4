"""A card's values, with a default for each that is absent or makes no sense."""

from typing import Any

from modules.characters.values import as_flag, as_number, as_texts, as_words, readable

ROLES = ("system", "user", "assistant")  # in the order of SillyTavern's numbers


def text(value: Any) -> str:
    return readable(value).strip()


def texts(value: Any) -> list[str]:
    return [*filter(None, map(text, as_texts(value)))]


def words(value: Any) -> list[str]:
    return [word.strip() for word in as_words(value) if word.strip()] if value else []


def number(value: Any, default: float) -> float:
    return default if value is None or (result := as_number(value)) is None else result


def count(value: Any, default: int = 0) -> int:
    return max(0, int(number(value, default)))


def flag(value: Any, default: bool = False) -> bool:
    return default if value is None or (result := as_flag(value)) is None else result


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def role(value: Any) -> str:
    if isinstance(value, str) and (name := value.strip().lower()) in ROLES:
        return name
    return ROLES[index] if (index := count(value)) < len(ROLES) else "system"
