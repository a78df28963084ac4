"""A comparison as plain text, for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from modules.evaluation.compare import wording
from modules.evaluation.compare.comparison import Comparison, Exchange
from modules.evaluation.compare.sides import LETTERS
from modules.evaluation.compare.verdict import HEADLINES, THRESHOLDS

WIDTH, PROMPT_WIDTH = 100, 80
MOST_SHOWN = 10


def as_text(comparison: Comparison) -> str:
    sides = zip(LETTERS, comparison.sides, strict=True)
    differing, verdict = wording.settings(comparison), comparison.verdict
    paragraphs = (
        [f"{letter}: {side.model} with {side.plan}" for letter, side in sides],
        _table("What differs", differing) if differing else ["Nothing differs in their settings."],
        _wrapped(wording.material(comparison)),
        *_exchanges(comparison),
        _table("Measured", [*wording.figures(comparison)]),
        [line for note in wording.notes(comparison) for line in _wrapped(note)],
        [HEADLINES[verdict.kind], *(f"  {each}" for each in verdict.reasons)],
        _wrapped(THRESHOLDS),
    )
    text = "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
    # A name, or a server's warning, could hold a terminal's control codes.
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)


def _exchanges(comparison: Comparison) -> Iterator[list[str]]:
    numbered = [*enumerate(comparison.exchanges, 1)]
    if worded := next(((n, e.prompt_divergence) for n, e in numbered if e.prompt_divergence), None):
        number, divergence = worded
        yield [f"Prompt {number} is rendered differently:", *_indented(divergence.lines(LETTERS))]
    parted = [(number, each) for number, each in numbered if each.divergence]
    yield from (_exchange(*each) for each in parted[:MOST_SHOWN])
    if len(parted) > MOST_SHOWN:
        yield [f"{len(parted) - MOST_SHOWN} more differ. --json and the Benchmarks tab show all."]


def _exchange(number: int, exchange: Exchange) -> list[str]:
    assert exchange.divergence
    prompt = exchange.prompt[:PROMPT_WIDTH] + "…" * (len(exchange.prompt) > PROMPT_WIDTH)
    replies = zip(LETTERS, exchange.replies, strict=True)
    odds = [f"{letter} expected {wording.likely(said)}" for letter, said in replies if said.likely]
    lines = [wording.outcome(exchange), *exchange.divergence.lines(LETTERS), *odds]
    return [f"{number}. {wording.quoted(prompt)}", *_indented(lines)]


def _table(heading: str, rows: Sequence[wording.Row]) -> list[str]:
    rows = [(heading, *LETTERS), *rows]
    names = max(len(row[0]) for row in rows)
    firsts = max(len(row[1]) for row in rows if len(row) > 2)
    return [f"{n:<{names}}  {a:<{firsts}}  {''.join(b)}".rstrip() for n, a, *b in rows]


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"   {line}" for line in lines]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH)
