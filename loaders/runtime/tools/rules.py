"""Collects the rules of a grammar in llguidance's Lark."""

import json
import re
from collections.abc import Iterable, Mapping

from loaders.runtime.tools.scanner import ID
from loaders.runtime.tools.schemas import Schema

# Given more freedom, a small model can write white space for ever.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ?", "key_separator": ": ?"}


class Rules:
    """Collects rules, and gives out the expressions that refer to them."""

    def __init__(self, controls: Mapping[str, int]) -> None:
        self._controls = controls
        longest_first = sorted([*filter(None, controls), ID], key=len, reverse=True)
        self._special = re.compile(f"({'|'.join(map(re.escape, longest_first))})")
        self._bodies: dict[str, str] = {}
        self._names: dict[str, str] = {}  # by body, since many tools have the same parts

    def source(self, start: str) -> str:
        lines = (f"{name}: {body}" for name, body in self._bodies.items())
        return "\n".join([f"start: {start}", *lines])

    def add(self, body: str, prefix: str = "rule") -> str:
        if body not in self._names:
            self.define(self._names.setdefault(body, self.reserve(prefix)), body)
        return self._names[body]

    def reserve(self, prefix: str = "rule") -> str:
        """A name to define later, for a rule that may refer to itself."""
        self._bodies[name := f"{prefix}_{len(self._bodies)}"] = ""
        return name

    def define(self, name: str, body: str) -> None:
        self._bodies[name] = body

    def terminal(self, body: str) -> str:
        return self.add(body, "TEXT")

    def json(self, schema: Schema, *, is_lenient: bool) -> str:
        options = _SPACING | {"lenient": is_lenient, "coerce_one_of": is_lenient}
        return self.add("%json " + json.dumps(schema | {"x-guidance": options}))

    def marker(self, text: str) -> str:
        """The template's own text, in which a control token is that token."""
        return " ".join(map(self._part, filter(None, self._special.split(text)))) or '""'

    def opens_with_control(self, text: str) -> bool:
        return self.marker(text).startswith("<[")

    def _part(self, text: str) -> str:
        if text in self._controls:
            return f"<[{self._controls[text]}]>"
        return "/[A-Za-z0-9]{9}/" if text == ID else literal(text)


def literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def either(options: Iterable[str]) -> str:
    return f"({' | '.join(dict.fromkeys(options))})"
