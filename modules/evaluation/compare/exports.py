"""A comparison as a file: Markdown to show, CSV with a row for each prompt, JSON with it all."""

import csv
import io
import json
from collections.abc import Callable, Iterable

from modules.evaluation.cells import csv_cell, markdown_cell
from modules.evaluation.compare import wording
from modules.evaluation.compare.comparison import Comparison, Exchange
from modules.evaluation.compare.sides import LETTERS
from modules.evaluation.compare.verdict import HEADLINES, THRESHOLDS

COLUMNS = ("prompt", "parts_at", "tokens_a", "tokens_b", "reply_a", "reply_b")


def as_markdown(comparison: Comparison) -> str:
    verdict, sides = comparison.verdict, comparison.sides
    about = [("Model", *(s.model for s in sides)), ("Plan", *(s.plan for s in sides))]
    parted = [
        (each.prompt, wording.outcome(each), *map(wording.likely, each.replies))
        for each in comparison.exchanges
    ]
    sentences = (wording.material(comparison), *wording.notes(comparison), THRESHOLDS)
    blocks = (
        f"**{HEADLINES[verdict.kind]}** {markdown_cell(' '.join(verdict.reasons))}",
        _table(
            ("", *LETTERS), [*about, *wording.settings(comparison), *wording.figures(comparison)]
        ),
        _table(("Prompt", "Replies", "A expected", "B expected"), parted),
        *map(markdown_cell, sentences),
    )
    return "\n\n".join(blocks) + "\n"


def as_csv(comparison: Comparison) -> str:
    csv.writer(file := io.StringIO()).writerows([COLUMNS, *map(_row, comparison.exchanges)])
    return "\ufeff" + file.getvalue()  # or Excel takes it for Windows-1252


EXPORTS: dict[str, Callable[[Comparison], str]] = {
    "md": as_markdown,
    "csv": as_csv,
    "json": lambda comparison: json.dumps(comparison.as_json(), indent=2),
}


def _row(exchange: Exchange) -> list[object]:
    place, replies = exchange.divergence.place if exchange.divergence else "", exchange.replies
    texts = (csv_cell(each.text) for each in replies)
    return [csv_cell(exchange.prompt), place, *(each.tokens for each in replies), *texts]


def _table(heading: wording.Row, rows: Iterable[wording.Row]) -> str:
    lines = [heading, ("---",) * len(heading), *([*map(markdown_cell, row)] for row in rows)]
    return "\n".join(
        f"| {' | '.join(line)} |" + " |" * (len(heading) - len(line)) for line in lines
    )
