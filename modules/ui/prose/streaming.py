"""Draws a reply as it grows. What no later text can change is drawn once, and kept.

A frame is the same whether or not the earlier ones were drawn.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from markdown_it.token import Token

from modules.ui.prose.blocks import draw, parse
from modules.ui.prose.loose_ends import tidy_last_block, without_bare_marks


@dataclass(frozen=True)
class _Settled:
    witness: str = ""  # it holds for any text that starts with this
    length: int = 0  # of the text that `html` stands for
    html: str = ""
    lead: str = ""  # Markdown that reopens the list or table which `html` ends within


_recent: deque[_Settled] = deque(maxlen=16)


def draw_growing(text: str) -> str:
    text = without_bare_marks(text.replace("\r\n", "\n").replace("\r", "\n"))
    known = (each for each in _recent.copy() if text.startswith(each.witness))
    settled = max(known, key=lambda each: each.length, default=_Settled())
    tail = settled.lead + text[settled.length :]
    tokens, lines = parse(tail, writing=True), tail.split("\n")
    start = next((i for i, t in enumerate(tokens) if _line(t) >= settled.lead.count("\n")), 0)

    # A block's end may hang on the two lines after it, and a formula's on the whole next block.
    cuts = [cut for cut in _cuts(tokens, lines) if _line(tokens[cut[0]]) + 2 < len(lines)]
    if len(cuts) > 1 and cuts[-2][0] > start:
        index, lead = cuts[-2]
        unsettled = len("\n".join(lines[_line(tokens[index]) :]))
        with suppress(ValueError):
            _recent.remove(settled)
        html = settled.html + draw(tokens[start:index])
        settled = _Settled(text.removesuffix(lines[-1]), len(text) - unsettled, html, lead)
        _recent.append(settled)
        start = index
    return settled.html + draw(tidy_last_block(tokens[start:], lines))


def _cuts(tokens: Sequence[Token], lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Where parsing could start afresh, and after what lead: at a block, an item or a row."""
    header = ""
    for index, token in enumerate(tokens):
        follows = tokens[index - 1].type
        if token.level == 0 and token.nesting >= 0:
            header = "\n".join(lines[_line(token) : _line(token) + 2])
            yield index, ""
        elif (token.level, token.type, follows) == (1, "list_item_open", "list_item_close"):
            number = "1" if token.info else ""
            yield index, f"   {number}{token.markup}    x\n"  # so wide that no item nests in it
        elif (token.level, token.type, follows) == (2, "tr_open", "tr_close"):
            yield index, f"{header}\nx|\n"


def _line(token: Token) -> int:
    return token.map[0] if token.map else -1
