"""Draws a reply from the notes that worker.py left."""

import json
from collections.abc import Sequence
from typing import Any

from modules.extensions.hooks import Span, hook

# The least probability for each class. The underline is for those who cannot tell the colours.
BANDS = {"sure": 0.7, "likely": 0.3, "unsure": 0.1, "unlikely": 0.0}
STYLES = """
.token-sure { background: #22c55e26; }
.token-likely { background: #eab30840; }
.token-unsure { background: #f9731655; text-decoration: underline dotted; }
.token-unlikely { background: #ef444466; text-decoration: underline; }
"""


@hook
def draw_reply(text: str, notes: Sequence[Any]) -> list[Span] | None:
    before, noted, after = text.partition("".join(piece for piece, *_ in notes))
    if not noted:  # another extension has rewritten the reply
        return None
    return [Span(before), *(_span(*note) for note in notes), Span(after)]


@hook
def css() -> str:
    return STYLES


def _span(piece: str, probability: float, top: list[tuple[str, float]]) -> Span:
    band = next(name for name, least in BANDS.items() if probability >= least)
    rows = [f"{odds:6.1%}  {json.dumps(other, ensure_ascii=False)}" for other, odds in top]
    return Span(piece, f"token-{band}", "\n".join([f"{probability:6.1%}  chosen", *rows]))
