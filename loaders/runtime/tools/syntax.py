"""How one family of models writes its calls."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from loaders.protocol import ToolCall
from loaders.runtime.tools.notations import Json, Notation, Tagged
from loaders.runtime.tools.scanner import ID, Mismatch, Scanner, Unfinished, atoms
from loaders.runtime.tools.schemas import Schema


@dataclass(frozen=True)
class Syntax:
    """A call is an opener, the name, a middle, the arguments and the closer.

    Of several openers or middles, the first is the template's own.
    """

    openers: tuple[str, ...]
    middles: tuple[str, ...]
    notation: Notation
    closer: str
    again: str | None = None  # opens each further call, if a turn may hold several
    tail: str = ""  # follows the last call
    end: str = ""  # a token that ends a turn of calls, if the usual one does not
    aside: str = "{}\n\n"  # how text stands before the calls

    @property
    def ending(self) -> str:
        """What every whole call ends in, or "" if that is not known."""
        last = atoms(self.closer.rstrip())[-1:] or [
            "" if isinstance(self.notation, Tagged) else "}"
        ]
        return "" if last == [ID] else last[0]

    def read(self, scanner: Scanner, schemas: Mapping[str, Schema]) -> tuple[str, dict[str, Any]]:
        """The name and the arguments of a call whose opener has been passed."""
        scanner.skip_space()
        start = scanner.at
        failure: type[Exception] = Mismatch
        for name, schema in schemas.items():
            written = scanner.text[start : start + len(name)]
            if not name.startswith(written):
                continue
            scanner.at = start + len(written)
            try:
                scanner.one_of(self.middles)
                arguments = self.notation.read(scanner, schema)
                scanner.expect(self.closer)
                return name, arguments
            except Unfinished:
                failure = Unfinished
            except (Mismatch, RecursionError):
                pass
        raise failure


# For templates that have none. More models have met this one than any other.
OURS = Syntax(
    ('<tool_call>\n{"name": "',),
    ('", "arguments": ',),
    Json(),
    "}\n</tool_call>",
    again='\n<tool_call>\n{"name": "',
)


def in_our_syntax(call: ToolCall) -> str:
    return OURS.openers[0] + call.name + OURS.middles[0] + call.arguments + OURS.closer


def with_channels(syntax: Syntax) -> Syntax:
    """Harmony lets the recipient follow the channel. Its models write that; templates do not."""
    recipient, new_message = syntax.openers[0], "<|end|><|start|>assistant"
    channels = ("", "<|channel|>commentary", "<|channel|>analysis")
    kinds = (" <|constrain|>json", "<|constrain|>json", " json", " code", "")
    return replace(
        syntax,
        openers=tuple(lead + each + recipient for lead in ("", new_message) for each in channels),
        middles=(
            *syntax.middles,
            *(f"{channel}{kind}<|message|>" for channel in channels[:2] for kind in kinds),
        ),
        aside="<|channel|>commentary<|message|>{}" + new_message,
    )
