"""Turns a tool's schema into rules for its arguments, in each notation.

llguidance does all of it for JSON. For the others it does numbers and whatever else is spelt as
in JSON, and the strings and the structure are written here.
"""

import re
from typing import Any

from loaders.runtime.tools.notations import PYTHON_WORDS, Json, Notation, Quoted, Tagged
from loaders.runtime.tools.rules import Rules, either, literal
from loaders.runtime.tools.schemas import Schema, as_json, branches, properties, resolved

_DATE = (
    r"[0-9]{4}-((0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
    r"|[0-9]{2}(0[48]|[2468][048]|[13579][26])-02-29"
)
_TIME = r"([01][0-9]|2[0-3])(:[0-5][0-9]){2}(\.[0-9]{1,9})?(Z|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"({_DATE})T{_TIME}",
    "uuid": r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    "email": r"[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@[A-Za-z0-9]+([.-][A-Za-z0-9]+)+",
}
_BEYOND_US = {
    *("$ref", "allOf", "not", "if", "contains", "prefixItems", "uniqueItems", "propertyNames"),
    *("patternProperties", "minProperties", "maxProperties", "dependentRequired", "anyOf", "oneOf"),
}
_ANY_TEXT = "/(?s:.*)/"
_KINDS = ("string", "number", "boolean", "null", "array", "object")


class ArgumentRules:
    """For one tool. `unheld` gathers the keywords that its rules do not enforce."""

    def __init__(self, rules: Rules, root: Schema, *, is_lenient: bool) -> None:
        self._rules, self._root, self._is_lenient = rules, root, is_lenient
        self._known: dict[str, str] = {}
        self.unheld: set[str] = set()

    def written_in(self, notation: Notation) -> str:
        if isinstance(notation, Json):
            return self._rules.json({"type": "object"} | self._root, is_lenient=self._is_lenient)
        options = [each | {"type": "object"} for each in self._branches(self._root)]
        if isinstance(notation, Quoted):
            return either(self._object(each, notation) for each in options)
        return either(self._tagged(each, notation) for each in options)

    def _tagged(self, schema: Schema, tags: Tagged) -> str:
        marker = self._rules.marker

        def member(key: str, value: Any) -> str:
            values = either(self._bare(each, tags.after_value) for each in self._branches(value))
            return f"{marker(tags.before_key)} {key} {marker(tags.before_value)} {values}"

        members = [
            f"({member(literal(key), value)}){'' if is_required else '?'}"
            for key, value, is_required in _members(schema)
        ]
        if (others := _others(schema)) is not None:
            members.append(f"({member(_any_key(tags.before_value), others)})*")
        return self._rules.add(" ".join(members) or '""')

    def _bare(self, schema: Schema, closer: str) -> str:
        kind = schema.get("type", "string")
        if kind == "string":
            return self._string(schema, closer)
        return f"{self._as_in_json(schema)} {self._rules.marker(closer)}"

    def _value(self, schema: Any, notation: Quoted) -> str:
        if (key := as_json(schema)) not in self._known:
            self._known[key] = name = self._rules.reserve()
            options = (
                self._quoted({"type": kind} | each, notation)
                for each in self._branches(schema)
                for kind in ([each["type"]] if "type" in each else _KINDS)
            )
            self._rules.define(name, either(options))
        return self._known[key]

    def _quoted(self, schema: Schema, notation: Quoted) -> str:
        if schema["type"] == "string":
            return f"{self._rules.marker(notation.quote)} {self._string(schema, notation.quote)}"
        if schema["type"] not in ("object", "array"):
            return self._as_in_json(schema)
        self.unheld |= schema.keys() & {"const"}
        if schema["type"] == "object":
            return self._object(schema, notation)
        item = self._value(schema.get("items", {}), notation)
        least, most = int(schema.get("minItems", 0)), schema.get("maxItems")
        if most == 0:
            return '"[" "]"'
        count = _count(max(least - 1, 0), None if most is None else most - 1)
        items = item if most == 1 else f'{item} ("," {item}){count}'
        return f'"[" ({items}){"" if least else "?"} "]"'

    def _object(self, schema: Schema, notation: Quoted) -> str:
        """From the last member back: what may follow a member, and what may come first."""
        add, members = self._rules.add, _members(schema)
        if notation.is_sorted:
            members.sort(key=lambda member: member[0].lower())
        following = first = '""'
        if (others := _others(schema)) is not None:
            other = f'{_any_key(":")} ":" {self._value(others, notation)}'
            following = add(f'("," {other})*')
            first = add(f"({other} {following})?")
        for key, value, is_required in reversed(members):
            member = f'{literal(key)} ":" {self._value(value, notation)} {following}'
            first = add(member if is_required else f"{member} | {first}")
            following = add(f'"," {member}' if is_required else f'"," {member} | {following}')
        return f'"{{" {first} "}}"'

    def _string(self, schema: Schema, closer: str) -> str:
        """With its closer, which is all that ends it."""
        if "const" in schema:
            return f"{literal(schema['const'])} {self._rules.marker(closer)}"
        limits = [f"/(?s:.{_count(schema.get('minLength', 0), schema.get('maxLength'))})/"]
        limits.append(f"~({_ANY_TEXT} {literal(closer.strip())} {_ANY_TEXT})")
        if pattern := schema.get("pattern"):
            limits.append(_found_anywhere(pattern))
        if form := _FORMATS.get(schema.get("format", "")):
            limits.append(f"/{form}/")
        elif "format" in schema:
            self.unheld.add("format")
        text = " & ".join(limits)
        if self._rules.opens_with_control(closer):
            return f"{self._rules.terminal(text)} {self._rules.marker(closer)}"
        return self._rules.terminal(f"({text}) {literal(closer)}")

    def _as_in_json(self, schema: Schema) -> str:
        shared = {key: self._root[key] for key in ("$defs", "definitions") if key in self._root}
        rule = self._rules.json(shared | schema, is_lenient=self._is_lenient)
        words = (
            literal(word)
            for word, value in PYTHON_WORDS.items()
            if schema["type"] == ("null" if value is None else "boolean")
            and schema.get("const", value) is value
        )
        return either([rule, *words])

    def _branches(self, schema: Any) -> list[Schema]:
        found = branches(resolved(schema, self._root), self._root)
        self.unheld |= {word for each in found for word in each.keys() & _BEYOND_US}
        return found


def _members(schema: Schema) -> list[tuple[str, Any, bool]]:
    """Each one's key and schema, and whether it is required."""
    required = schema.get("required", [])
    named = dict(properties(schema))
    named |= {key: {} for key in required if key not in named}
    return [(key, value, key in required) for key, value in named.items() if value is not False]


def _others(schema: Schema) -> Any:
    """The schema of members that it does not name, if it takes any."""
    others = schema.get("additionalProperties", True)
    if others is False or (properties(schema) and others is True):
        return None  # they are never needed, and might repeat a named one with any value
    return others


def _any_key(closer: str) -> str:
    ends = rf"<\x{{{ord(closer[0]):x}}}"
    return rf"/[^\s{{}}{ends}][^\n{ends}]*/"


def _count(least: int, most: int | None) -> str:
    return f"{{{int(least)},{'' if most is None else int(most)}}}"


def _found_anywhere(pattern: str) -> str:
    """A schema's pattern may match any part of the string, unless it is anchored."""
    start = "" if pattern.startswith("^") else "(?s:.*)"
    end = "" if re.search(r"(?<!\\)\$$", pattern) else "(?s:.*)"
    body = pattern.removeprefix("^")[: None if end else -1]
    escapes = {"/": r"\/", "\n": r"\n", r"\d": "[0-9]", r"\w": "[0-9A-Za-z_]"}
    body = re.sub(r"\\.|[/\n]", lambda found: escapes.get(found[0], found[0]), body)
    return f"/{start}({body}){end}/"
