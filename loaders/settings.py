"""Declares a setting once. Its flag, validation, control, API field and reference derive from it.

Standard library only: the app and every worker import this.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from loaders.errors import LoadstoneError

Group = TypeVar("Group")


@dataclass(frozen=True)
class Setting:
    """One value that a user can set. `kind` is int, float, str, or tuple for a list of texts."""

    kind: type
    help: str
    minimum: float | None = None
    maximum: float | None = None
    aliases: tuple[str, ...] = ()  # other apps' names for it

    def field(self, default: Any) -> Any:
        """The dataclass field that carries this declaration."""
        return dataclasses.field(default=default, metadata={"setting": self})

    def parse(self, name: str, value: object) -> Any:
        """The value as `kind`. Numbers may come as text, as they do from flags and files."""
        parsed: object
        if self.kind is tuple:
            parsed = _texts(value)
        elif self.kind is str:
            parsed = value if isinstance(value, str) else None
        else:
            parsed = self._number(value)
        if parsed is None:
            message = f"{name} must be {self.expected}, not {repr(value)[:60]}."
            raise LoadstoneError(message, "invalid_request")
        return parsed

    @property
    def expected(self) -> str:
        kinds = {int: "a whole number", float: "a number", str: "text", tuple: "one or more texts"}
        if self.maximum is not None:
            return f"{kinds[self.kind]} from {self.minimum} to {self.maximum}"
        if self.minimum is not None:
            return f"{kinds[self.kind]} of {self.minimum} or more"
        return kinds[self.kind]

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
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(group)}


def updated(base: Group, values: Mapping[str, Any]) -> Group:
    """`base` with each of its settings that `values` names. None means "not set"."""
    changes = {}
    for name, setting in declared(base).items():
        for spelling in (*setting.aliases, name):
            if values.get(spelling) is not None:
                changes[name] = setting.parse(spelling, values[spelling])
    return dataclasses.replace(base, **changes)  # type: ignore[type-var]
