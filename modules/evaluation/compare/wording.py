"""A comparison as rows and sentences, which the terminal, the page and the exports share."""

import json
import time
from collections.abc import Iterator
from typing import Any

from modules.evaluation.compare.comparison import Comparison, Exchange, Said
from modules.evaluation.compare.sides import LETTERS

Row = tuple[str, ...]  # a name, then one value for both sides, or one for each
_PACKAGES = "loader.packages."


def title(comparison: Comparison) -> str:
    first, second = (side.model for side in comparison.sides)
    return first if first == second else f"{first} and {second}"


def when(comparison: Comparison) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(comparison.time))


def contrast(comparison: Comparison) -> str:
    """The most telling of what differed."""
    rows = sorted(settings(comparison), key=lambda row: row[0] != "loader.id")
    named = (f"{name} {a} and {b}" for name, a, b in rows if not name.startswith("model."))
    return next(named, "the same settings")


def settings(comparison: Comparison) -> list[Row]:
    """What differed. Two loaders have few packages in common, so those are then left out."""
    names = {each.name for each in comparison.differences}
    return [
        (each.name, _short(each.before), _short(each.after))
        for each in comparison.differences
        if not ("loader.id" in names and each.name.startswith(_PACKAGES))
    ]


def figures(comparison: Comparison) -> Iterator[Row]:
    if found := comparison.agreement:
        yield "Top-token agreement", f"{found.top_token:.2%} of {found.places:,} places"
        if found.kl_mean is not None and found.kl_worst is not None:
            yield "KL divergence, mean", _nats(found.kl_mean)
            yield "KL divergence, worst", _nats(found.kl_worst)
    texts = [side.text for side in comparison.sides]
    if any(texts):
        yield "Perplexity", *(f"{each.perplexity:,.3f}" if each else "unknown" for each in texts)
    if comparison.same_vocabulary is False:
        yield (
            "Bits per byte",
            *(f"{each.bits_per_byte:.3f}" if each else "unknown" for each in texts),
        )
    replies = [*zip(*(each.replies for each in comparison.exchanges), strict=True)]
    count = len(comparison.exchanges)
    yield "Same replies", f"{comparison.same_replies} of {count}"
    yield "Mean reply, tokens", *(f"{sum(r.tokens for r in side) / count:.1f}" for side in replies)
    yield "Median length, B to A", f"{comparison.length_ratio:.0%}"
    cut = (sum(each.finish_reason == "length" for each in side) for side in replies)
    yield "Replies cut by the limit", *map(str, cut)


def material(comparison: Comparison) -> str:
    sampling = comparison.sides[0].making["sampling"]
    heat = sampling["temperature"]
    how = f"at temperature {heat:g} with seed {comparison.seed}" if heat else "greedily"
    return (
        f"{comparison.prompts}, answered {how} in at most {sampling['max_tokens']:,} tokens. "
        f"Perplexity is of {comparison.text}."
    )


def notes(comparison: Comparison) -> list[str]:
    sides = zip(LETTERS, comparison.sides, strict=True)
    warnings = (f"{letter}: {each}" for letter, side in sides for each in side.warnings)
    return [*comparison.limits, *warnings]


def outcome(exchange: Exchange) -> str:
    first, second = (each.tokens for each in exchange.replies)
    if not exchange.divergence:
        return f"The same reply, {first:,} tokens."
    return f"They part at {exchange.divergence.place}. A wrote {first:,} tokens, B {second:,}."


def likely(said: Said) -> str:
    return ", ".join(f"{quoted(each.token)} {each.probability:.1%}" for each in said.likely)


def quoted(text: str) -> str:
    """On one line, and with no control code for a terminal to obey."""
    escaped = (c if c.isprintable() and c != '"' else json.dumps(c)[1:-1] for c in text)
    return f'"{"".join(escaped)}"'


def _nats(value: float) -> str:
    return f"{value:.6f} nats" if value >= 1e-6 or not value else "under 0.000001 nats"


def _short(value: Any) -> str:
    text = "absent" if value is None else value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= 40 else f"{text[:24]}…"
