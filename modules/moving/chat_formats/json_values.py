"""Reads a JSON list, or JSON Lines, a value at a time.

So a huge export is never in memory as objects, and what comes before any damage is kept.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

MOST_DAMAGED_LINES = 100

_GAP = re.compile(r"[\s,\ufeff]*")
_LINE_OF_ITS_OWN = re.compile(r"[]}][ \t]*\n\s*[\[{]")
_NEXT_LINE = re.compile(r"\n(?=[\[{])")


@dataclass(frozen=True)
class Damage:
    problem: str


def values_in(text: str) -> Iterator[Any]:
    """The items of the one list that the text is, or else each value that it holds."""
    decode, at = json.JSONDecoder(strict=False).raw_decode, _after_gap(text, 0)
    first_line_end = max(text.find("\n", at), 0)
    has_lines = _LINE_OF_ITS_OWN.match(text, max(text.rfind("]", at, first_line_end), 0))
    is_list = text.startswith("[", at) and not has_lines
    at, damaged = at + is_list, 0
    while (at := _after_gap(text, at)) < len(text):
        if is_list and text[at] == "]":
            is_list, at = False, at + 1
            continue
        try:
            value, at = decode(text, at)
        except (ValueError, RecursionError) as error:
            later = None if is_list else _NEXT_LINE.search(text, at)
            yield Damage(_problem(text, at, error, has_more=bool(later)))
            if (damaged := damaged + 1) == MOST_DAMAGED_LINES and later:
                yield Damage(f"After {damaged} damaged lines, the rest was not read.")
            if not later or damaged == MOST_DAMAGED_LINES:
                return
            at = later.end()
        else:
            yield value
    if is_list:
        yield Damage("It is cut short: its list has no end.")


def _after_gap(text: str, at: int) -> int:
    return gap.end() if (gap := _GAP.match(text, at)) else at


def _problem(text: str, at: int, error: Exception, has_more: bool) -> str:
    if has_more:
        line = text.count("\n", 0, at) + 1
        return f"Line {line} is not valid JSON."
    cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
    return f"It is not valid JSON: {cause}."
