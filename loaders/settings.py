"""Declares a setting once. Its flag, validation, control, API field and reference derive from it.

Standard library only: the app and every worker import this.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from loaders.errors import LoadstoneError

Group = TypeVar("Group")

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Setting:
    """One value that a user can set.

    `kind` is bool, int, float, str, tuple (texts) or list (numbers).
    """

    kind: type
    help: str
    minimum: float | None = None
    maximum: float | None = None
    aliases: tuple[str, ...] = ()  # other apps' names for it
    choices: tuple[str, ...] = ()
    default: Any = None
    group: str = ""  # the heading that its control is folded under; the common ones have none

    def field(self, default: Any) -> Any:
        """The dataclass field that carries this declaration."""
        setting = dataclasses.replace(self, default=default)
        return dataclasses.field(default=default, metadata={"setting": setting})

    def parse(self, name: str, value: object) -> Any:
        """The value as `kind`. Numbers may come as text, as they do from flags and files."""
        result: object
        if self.kind is tuple:
            result = _texts(value)
        elif self.kind is list:
            result = self._numbers(value)
        elif self.kind is bool:
            result = _TRUTHS.get(str(value).strip().lower())
        elif self.choices:
            # YAML reads on and off as booleans.
            text = ("off", "on")[value] if isinstance(value, bool) else str(value).strip().lower()
            result = text if text in self.choices else None
        elif self.kind is str:
            result = value if isinstance(value, str) else None
        else:
            result = self._number(value)
        if result is None:
            message = f"{name} must be {self.expected}, not {repr(value)[:60]}."
            raise LoadstoneError(message, "invalid_request")
        return result

    @property
    def expected(self) -> str:
        if self.choices:
            return listed(self.choices, "or")
        if self.kind is bool:
            return "true or false"
        if self.kind is list:
            return "numbers with commas between, not all 0"
        kinds = {int: "a whole number", float: "a number", str: "text", tuple: "one or more texts"}
        if self.maximum is not None:
            return f"{kinds[self.kind]} from {self.minimum} to {self.maximum}"
        if self.minimum is not None:
            return f"{kinds[self.kind]} of {self.minimum} or more"
        return kinds[self.kind]

    def _numbers(self, value: object) -> tuple[float, ...] | None:
        items = value.split(",") if isinstance(value, str) else value
        items = items if isinstance(items, (list, tuple)) else [items]
        numbers = [number for number in map(self._number, items) if number is not None]
        return tuple(numbers) if any(numbers) and len(numbers) == len(items) else None

    def _number(self, value: object) -> float | None:
        if isinstance(value, bool) or not isinstance(value, (int, float, str)):
            return None
        try:
            number = float(value)
        except (ValueError, OverflowError):
            return None
        if not math.isfinite(number) or (self.kind is int and not number.is_integer()):
            return None
        if self.kind is int:  # a 64-bit seed would lose digits on its way through a float
            number = int(value) if str(value).strip().isdecimal() else int(number)
        too_low = self.minimum is not None and number < self.minimum
        too_high = self.maximum is not None and number > self.maximum
        return None if too_low or too_high else number


def _texts(value: object) -> tuple[str, ...] | None:
    items = [value] if isinstance(value, str) else value
    if isinstance(items, (list, tuple)) and all(isinstance(item, str) for item in items):
        return tuple(item for item in items if item)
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
