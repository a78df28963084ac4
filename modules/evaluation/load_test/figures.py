"""Turns what each request saw into the run's figures. Pure.

The definitions and the names are vLLM's: all is timed on the client, from just before a request
is sent, and only successful requests count.
"""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from modules.evaluation.load_test.degenerate import fault_of

DEGENERATE_SHARE = 0.1  # of replies. A sound model loops now and then
EARLY_SECONDS = 0.05


@dataclass
class Outcome:
    """One request. Its times are in seconds since it was sent."""

    chunks: list[float] = field(default_factory=list)  # events with choices, even empty ones
    pieces: list[str] = field(default_factory=list)  # each chunk's text and reasoning
    input_tokens: int | None = None
    output_tokens: int | None = None
    problem: str = ""

    @property
    def tokens(self) -> int:
        return sum(map(bool, self.pieces)) if self.output_tokens is None else self.output_tokens

    @property
    def first_text(self) -> float:
        times = (time for time, piece in zip(self.chunks, self.pieces, strict=True) if piece)
        return next(times, self.chunks[0])


def figures(outcomes: Sequence[Outcome], duration: float) -> dict[str, Any]:
    good = [each for each in outcomes if not each.problem]
    asked, written = sum(each.input_tokens or 0 for each in good), sum(o.tokens for o in good)
    per_token = [(o.chunks[-1] - o.chunks[0]) / (o.tokens - 1) for o in good if o.tokens > 1]
    faults = Counter(filter(None, (fault_of("".join(each.pieces)) for each in good)))
    is_degenerate = bool(faults) and faults.total() >= DEGENERATE_SHARE * len(good)
    return {
        "completed": len(good),
        "failed": len(outcomes) - len(good),
        "duration": duration,
        "total_input_tokens": asked,
        "total_output_tokens": written,
        "request_throughput": len(good) / duration,
        "input_throughput": asked / duration,
        "output_throughput": written / duration,
        "total_token_throughput": (asked + written) / duration,
        **_spread("ttft", [each.chunks[0] for each in good]),
        **_spread("tpot", per_token),
        **_spread("e2el", [each.chunks[-1] for each in good]),
        "failures": _causes([each.problem for each in outcomes if each.problem]),
        "degenerate": is_degenerate,
        "degenerate_replies": faults.total(),
        "warnings": [_degeneracy(faults, len(good))] * is_degenerate + _doubts(good),
    }


def _spread(name: str, seconds: Sequence[float]) -> dict[str, float | None]:
    """The percentile is interpolated between ranks, as numpy's is."""
    keys = [f"{measure}_{name}_ms" for measure in ("mean", "median", "p99")]
    if not (ms := [1000 * each for each in seconds]):
        return dict.fromkeys(keys)
    p99 = statistics.quantiles(ms, n=100, method="inclusive")[-1] if ms[1:] else ms[0]
    return dict(zip(keys, (statistics.fmean(ms), statistics.median(ms), p99), strict=True))


def _causes(problems: Sequence[str]) -> list[dict[str, Any]]:
    """Commonest first. Those that differ only in their counts of tokens or the like are one."""
    alike: dict[str, list[str]] = {}
    for problem in problems:
        alike.setdefault(re.sub(r"(?<!HTTP )\b\d[\d,]*", "", problem), []).append(problem)
    groups = sorted(alike.values(), key=len, reverse=True)
    return [{"cause": group[0], "count": len(group)} for group in groups]


def _degeneracy(faults: Counter[str], total: int) -> str:
    kinds = ", ".join(f"{fault}: {count:,}" for fault, count in faults.most_common())
    return (
        f"{faults.total():,} of {total:,} replies are degenerate ({kinds}), so these speeds mean "
        "nothing. Check the model's weights, its template and the server's samplers."
    )


def _doubts(good: Sequence[Outcome]) -> list[str]:
    doubts = []
    if uncounted := sum(each.output_tokens is None or each.input_tokens is None for each in good):
        doubts.append(
            f"The server gave no token counts for {uncounted:,} replies. Their chunks were "
            "counted as output tokens, and their input was not counted."
        )
    if good:
        first_chunk = statistics.median(each.chunks[0] for each in good)
        first_text = statistics.median(each.first_text for each in good)
        if first_text > 2 * first_chunk + EARLY_SECONDS:
            doubts.append(
                "The server sends an empty chunk before it has a token, which flatters the time "
                f"to first token. The median to the first text was {1000 * first_text:,.0f} ms."
            )
    return doubts
