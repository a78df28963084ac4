"""Tidies the end of a growing reply, so that no mark shows only to vanish a moment later."""

import re
from collections.abc import Sequence

from markdown_it.token import Token

from modules.ui.prose.formulas import FORMULA, is_formula

REACH = 2_000  # characters from the end in which a loose end is looked for

_BARE_MARKS = re.compile(r"[-=*_#>|`~:+$\\\s]*+(?:\d{1,3}[.)]?|\[[ xX]?\]?)?[*\s]*")
_CODE = re.compile(r"(?<!`)(`++).+?(?<!`)\1(?!`)|\\[`*$\\]", re.DOTALL)
_OPEN_CODE = re.compile(r"(`++)[^`\n]*`*\Z")
_OPEN_FORMULA = re.compile(
    r"(?:\\[(\[]|\$\$(?![\s$]*[A-Za-z]{3}))[^$]*\$?\Z|\$(?=[^$\n]*(?:\\|\^|_\{))[^$\n]*\Z"
)
_OPEN_LINK = re.compile(r"!?\[([^][]*)\]\([^)\s]*\Z")
_HALF_A_MARK = re.compile(r"(?:[*`$\\\s]|~~|<(?:br? ?/?)?\Z)*\Z")
_EMPHASIS = re.compile(r"\*{1,3}|~~")


def without_bare_marks(text: str) -> str:
    """A last line of marks alone could yet be anything: under a line, `-` makes it a heading."""
    last = text.rpartition("\n")[2]
    return text.removesuffix(last) if len(last) < REACH and _BARE_MARKS.fullmatch(last) else text


def tidy_last_block(tokens: list[Token], lines: Sequence[str]) -> list[Token]:
    filled = [token for token in tokens if token.content]
    last_line = len(lines) - (not lines[-1])
    if not (filled and (last := filled[-1]).map and last.map[1] >= last_line):
        return tokens
    if last.type == "fence":
        last.meta["growing"] = True
    elif last.type == "inline":
        # A table's header is a paragraph until the line under it is whole.
        text = re.sub(r"(?:\A|\n)\|.*(?:\n[-|: ]+)?\Z", "", last.content[-REACH:])
        last.content = last.content[:-REACH] + _closed(text)
    return tokens


def _closed(text: str) -> str:
    masked = _CODE.sub(_blanked, text)
    masked = FORMULA.sub(lambda found: _blanked(found) if is_formula(found) else found[0], masked)
    ending = ""
    if (found := _OPEN_CODE.search(masked)) and found[0].strip("` "):
        masked, text, ending = masked[: found.start()] + "x", text.rstrip("`"), found[1]
    elif found := _OPEN_FORMULA.search(masked):
        masked, text = masked[: found.start()] + "x", text[: found.start()] + "…"
    elif found := _OPEN_LINK.search(masked):
        masked = masked[: found.start()] + found[1]
        text = text[: found.start()] + text[found.start(1) : found.end(1)]
    elif found := _HALF_A_MARK.search(masked, max(len(masked) - 8, 0)):
        masked, text = masked[: found.start()], text[: found.start()]
    return text + ending + _closing_marks(masked)


def _closing_marks(text: str) -> str:
    unclosed: list[str] = []
    for mark in _EMPHASIS.finditer(text):
        before, after = text[mark.start() - 1 : mark.start()], text[mark.end() : mark.end() + 1]
        is_product = mark[0] == "*" and before.isascii() and (before.isalnum() or before == ")")
        if unclosed and unclosed[-1] == mark[0] and before.strip():
            unclosed.pop()
        elif after.strip() and not is_product:
            unclosed.append(mark[0])
    return "".join(reversed(unclosed))


def _blanked(found: re.Match[str]) -> str:
    return "x" * len(found[0])
