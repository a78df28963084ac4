"""Declares a setting once. Its flag, validation, control, API field and reference derive from it.

Standard library only: the app and every worker import this.
"""

import dataclasses
import json
import math
import re
import reprlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeGuard, TypeVar

from loaders.errors import LoadstoneError

Group = TypeVar("Group")

# Of one value. A worker pays for some of them on every token.
MAX_CHARACTERS = 1_000_000  # of a text, or of a list of texts together
MAX_TEXTS = 10_000
MAX_NUMBERS = 300_000  # more than any vocabulary has tokens

TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
_TAKES: dict[type, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    tuple: "one or more texts",
    set: "token ids with commas between",
    dict: "pairs of `token id: number`, each number",
}


@dataclass(frozen=True)
class Setting:
    """One value that a user can set.

    `kind` is bool, int, float, str, tuple (texts), list (numbers), set (token ids) or dict (a
    number for each token id). The last four are held as tuples and as a dict with text for keys,
    which JSON and YAML give back unchanged.
    """

    kind: type
    help: str
    minimum: float | None = None
    maximum: float | None = None
    aliases: tuple[str, ...] = ()  # other apps' names for it
    choices: tuple[str, ...] = ()
    default: Any = None
    group: str = ""  # the heading that its control is folded under; the common ones have none
    syntax: str = ""  # "names" for a tuple that commas and lines divide; "json" for a str
    command_line_only: bool = False  # it opens a port, or runs code

    def field(self, default: Any) -> Any:
        """The dataclass field that carries this declaration."""
        setting = dataclasses.replace(self, default=default)
        if isinstance(default, dict):
            return dataclasses.field(default_factory=default.copy, metadata={"setting": setting})
        return dataclasses.field(default=default, metadata={"setting": setting})

    def parse(self, name: str, value: object) -> Any:
        """The value as `kind`. Numbers may come as text, as they do from flags and files."""
        self._check_size(name, value)
        if (result := self._read(value)) is None:
            message = f"{name} must be {self.expected}, not {_shown(value)}."
            raise LoadstoneError(message, "invalid_request", name)
        self._check_size(name, result)  # one text may have held many
        return result

    def text(self, value: Any) -> str:
        """A value for a control or a flag, which `parse` reads back exactly. Unset is ""."""
        if value is None:
            return ""
        if self.kind is dict:
            return ", ".join(f"{token}: {number}" for token, number in value.items())
        if self.kind is tuple and self.syntax != "names":
            return ", ".join(json.dumps(item, ensure_ascii=False) for item in value)
        if self.kind in (tuple, list, set):
            return ", ".join(map(str, value))
        return str(value).lower() if self.kind is bool else str(value)

    @property
    def expected(self) -> str:
        if self.choices:
            return listed(self.choices, "or")
        if self.kind is bool:
            return "true or false"
        if self.kind is list:
            return "numbers with commas between, not all 0"
        if self.syntax:
            return {"names": "names with commas between", "json": "a JSON object"}[self.syntax]
        if self.maximum is not None and self.minimum is None:
            return f"{_TAKES[self.kind]} of {self.maximum} or less"
        if self.maximum is not None:
            return f"{_TAKES[self.kind]} from {self.minimum} to {self.maximum}"
        if self.minimum is not None:
            return f"{_TAKES[self.kind]} of {self.minimum} or more"
        return _TAKES[self.kind]

    def _check_size(self, name: str, value: object) -> None:
        has_texts = self.kind in (str, tuple)
        most = MAX_TEXTS if has_texts else MAX_NUMBERS
        items = value if isinstance(value, (list, tuple, dict)) else [value]
        longest = MAX_CHARACTERS if has_texts else 30 * MAX_NUMBERS
        if len(items) > most:
            problem = f"{name} may have at most {most:,} entries, and has {len(items):,}."
        elif sum(len(item) for item in items if isinstance(item, str)) > longest:
            problem = f"{name} may be at most {longest:,} characters long."
        else:
            return
        raise LoadstoneError(problem, "invalid_request", name)

    def _read(self, value: object) -> object:
        if self.kind is tuple:
            return _names(value) if self.syntax == "names" else _texts(value)
        if self.kind is set:
            return _token_ids(value)
        if self.kind is dict:
            return self._by_token(value)
        if self.syntax == "json":
            return _json_object(value)
        if self.kind is list:
            return self._numbers(value)
        if self.kind is bool:
            return TRUTHS.get(_word(value))
        if self.choices:
            # YAML reads on and off as booleans.
            text = ("off", "on")[value] if isinstance(value, bool) else _word(value)
            return next((each for each in self.choices if each.lower() == text), None)
        if self.kind is str:
            return value if isinstance(value, str) else None
        return self._number(value)

    def _numbers(self, value: object) -> tuple[float, ...] | None:
        items = value.split(",") if isinstance(value, str) else value
        items = items if isinstance(items, (list, tuple)) else [items]
        numbers = [number for number in map(self._number, items) if number is not None]
        return tuple(numbers) if any(numbers) and len(numbers) == len(items) else None

    def _by_token(self, value: object) -> dict[str, float] | None:
        """Also JSON, and llama.cpp's list of pairs, in which false is a ban."""
        if isinstance(value, str):
            stated = _from_json(value)
            value = [pair.split(":") for pair in _divided(value)] if stated is None else stated
        pairs = list(value.items()) if isinstance(value, dict) else value
        if not isinstance(pairs, (list, tuple)):
            return None
        result = {}
        for pair in pairs:
            if not isinstance(pair, (list, tuple)) or len(pair) != 2:
                return None
            token = _WHOLE._number(pair[0])
            number = self._number(self.minimum if pair[1] is False else pair[1])
            if token is None or number is None:
                return None
            result[str(token)] = number
        return result

    def _number(self, value: object) -> float | None:
        if isinstance(value, bool) or not isinstance(value, (int, float, str)):
            return None
        try:
            number = float(value)
        except (ValueError, OverflowError):
            return None
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            return None
        if self.kind is int:
            number = int(number)
            with suppress(ValueError):  # a 64-bit seed would lose digits on its way through a float
                number = int(value)
        too_low = self.minimum is not None and number < self.minimum
        too_high = self.maximum is not None and number > self.maximum
        return None if too_low or too_high else number


_WHOLE = Setting(int, "", 0)


def _shown(value: object) -> str:
    """Of a list, only the start: with YAML's aliases, the whole may have no end."""
    try:
        return (reprlib.repr(value) if isinstance(value, (list, dict)) else repr(value))[:60]
    except ValueError:  # Python will not print it
        return "so long a number"


def _word(value: object) -> str:
    return (value if isinstance(value, str) else _shown(value)).strip().lower()


def _texts(value: object) -> tuple[str, ...] | None:
    """One text stays one, unless it is all JSON strings with commas between, in brackets or not."""
    if isinstance(value, str):
        readings = (_from_json(value), _from_json(f"[{value}]") if value.strip() else None)
        value = next(filter(_are_texts, readings), [value])
    return tuple(filter(None, value)) if _are_texts(value) else None


def _are_texts(value: object) -> TypeGuard[Sequence[str]]:
    return isinstance(value, (list, tuple)) and all(isinstance(item, str) for item in value)


def _names(value: object) -> tuple[str, ...] | None:
    texts = _texts(value)
    return None if texts is None else tuple(dict.fromkeys(_divided(",".join(texts))))


def _token_ids(value: object) -> tuple[float, ...] | None:
    items = _divided(value.strip().strip("[]")) if isinstance(value, str) else value
    items = items if isinstance(items, (list, tuple)) else [items]
    ids = [token for token in map(_WHOLE._number, items) if token is not None]
    return tuple(dict.fromkeys(ids)) if len(ids) == len(items) else None


def _json_object(value: object) -> str | None:
    """As text, which keeps the order of its keys. An empty one is unset, as in SillyTavern."""
    try:
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError):
        return None
    stated = _from_json(text.strip() or "{}")
    return (text if stated else "") if isinstance(stated, dict) else None


def _divided(text: str) -> list[str]:
    return [part.strip() for part in re.split("[,\n]", text) if part.strip()]


def _from_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def declared(group: Any) -> dict[str, Setting]:
    """The settings of a dataclass, by name, in order."""
    return {f.name: f.metadata["setting"] for f in dataclasses.fields(group) if f.metadata}


def parsed(settings: Mapping[str, Setting], values: Mapping[str, Any]) -> dict[str, Any]:
    """Each of the settings that `values` names, in any spelling. None means "not set"."""
    return {
        name: setting.parse(spelling, values[spelling])
        for name, setting in settings.items()
        for spelling in (*setting.aliases, name)
        if values.get(spelling) is not None
    }


def updated(base: Group, values: Mapping[str, Any]) -> Group:
    return dataclasses.replace(base, **parsed(declared(base), values))  # type: ignore[type-var]


def listed(words: Sequence[str], joiner: str = "and") -> str:
    return f"{', '.join(words[:-1])} {joiner} {words[-1]}" if len(words) > 1 else words[0]
