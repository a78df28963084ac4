"""Measures sides in turns, so that a machine whose speed drifts is as unkind to each."""

import itertools
import math
import statistics
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Effort:
    """As many rounds as fit in the time, unless their number is given."""

    seconds: float
    rounds: int | None = None

    def __iter__(self):
        """Rounds come in twos, so that each side has gone first as often."""
        if self.rounds:
            yield from range(self.rounds)
            return
        began = time.monotonic()
        for done in itertools.count(2, 2):
            yield from (done - 2, done - 1)
            if (time.monotonic() - began) * (done + 2) / done > self.seconds:
                return


def in_turns(sides, new_task, effort, settle):
    """Each side's results. In a round they all do one task, and the next goes in reverse order."""
    results = [[] for _ in sides]
    turns = list(zip(sides, results, strict=True))
    for number in effort:
        task = new_task()
        for side, kept in reversed(turns) if number % 2 else turns:
            settle()
            kept.append(side(task))
    return results


@dataclass(frozen=True)
class Spread:
    values: tuple[float, ...]

    @classmethod
    def of_ratios(cls, above, below):
        """Round by round: a ratio of medians would set one moment against another."""
        return cls(tuple(a / b for a, b in zip(above, below, strict=True)))

    @property
    def median(self):
        return statistics.median(self.values)

    @property
    def interval(self):
        """Holds the true median 19 times in 20, by the sign test. Under six values give none."""
        count, ordered = len(self.values), sorted(self.values)
        ways = itertools.accumulate(math.comb(count, below) for below in range(count))
        outside = sum(each / 2**count <= 0.025 for each in ways)
        return (ordered[outside - 1], ordered[-outside]) if outside else None
