"""The three ways in which templates write a call's arguments, and how each is read."""

import contextlib
import re
from dataclasses import dataclass
from typing import Any

from loaders.runtime.tools.scanner import Mismatch, Scanner, Unfinished
from loaders.runtime.tools.schemas import DECODER, TYPES, Schema, branches, properties, resolved

# A template prints these as Python does, and so its model may.
PYTHON_WORDS = {"True": True, "False": False, "None": None}
_BARE_VALUE = re.compile(r"[\w.+-]*")


@dataclass(frozen=True)
class Json:
    def read(self, scanner: Scanner, schema: Schema) -> dict[str, Any]:
        scanner.expect("{")
        try:
            arguments, scanner.at = DECODER.raw_decode(scanner.text, scanner.at - 1)
        except ValueError:
            raise Unfinished from None  # or broken, which shows when the reply ends
        return dict(arguments)


@dataclass(frozen=True)
class Tagged:
    """Each argument between tags. A string is bare, so only the schema tells "1" from 1."""

    before_key: str
    before_value: str
    after_value: str

    def read(self, scanner: Scanner, schema: Schema) -> dict[str, Any]:
        arguments, named = {}, properties(resolved(schema, schema))
        inner, outer = self.before_value.rstrip(), self.after_value.lstrip()
        while scanner.takes(self.before_key):
            key = scanner.until(inner)
            text = scanner.until(outer).removeprefix(self.before_value.removeprefix(inner))
            text = text.removesuffix(self.after_value.removesuffix(outer))
            arguments[key] = _typed(text, branches(named.get(key), schema))
        return arguments


@dataclass(frozen=True)
class Quoted:
    """Like JSON, but keys are bare, and strings stand unescaped between two of a marker."""

    quote: str
    is_sorted: bool  # by key

    def read(self, scanner: Scanner, schema: Schema) -> dict[str, Any]:
        scanner.expect("{")
        return self._members(scanner)

    def _members(self, scanner: Scanner) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while not scanner.takes("}"):
            scanner.expect("," if members else "")
            key = scanner.until(":").strip().replace(self.quote, "")
            members[key] = self._value(scanner)
        return members

    def _value(self, scanner: Scanner) -> Any:
        if scanner.takes(self.quote):
            return scanner.until(self.quote)
        if scanner.takes("{"):
            return self._members(scanner)
        if scanner.takes("["):
            items: list[Any] = []
            while not scanner.takes("]"):
                scanner.expect("," if items else "")
                items.append(self._value(scanner))
            return items
        scanner.skip_space()
        word = scanner.match(_BARE_VALUE)
        try:
            return _literal(word)
        except ValueError:
            raise Unfinished if scanner.at == len(scanner.text) else Mismatch from None


Notation = Json | Tagged | Quoted


def _literal(text: str) -> Any:
    return PYTHON_WORDS[text] if text in PYTHON_WORDS else DECODER.decode(text)


def _typed(text: str, options: list[Schema]) -> Any:
    """A string, unless it spells a value of another type that the schema allows."""
    if any(option.get("const") == text for option in options):
        return text
    kinds = [option.get("type") for option in options]
    with contextlib.suppress(ValueError):
        value = _literal(text.strip())
        kind = TYPES[type(value)]
        is_allowed = kind in kinds or (kind == "integer" and "number" in kinds)
        if kind != "string" and (is_allowed or "string" not in kinds):
            return value
    return text
