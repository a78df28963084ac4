"""What it costs to check guesses, in units of a forward that checks none.

A forward's size decides its rounding, so choices that followed the clock would give one seed two
texts. Hence a cost stays as it is unless the clock clearly disagrees, and within a reply it changes
only where guessing would otherwise lose.
"""

from collections import deque
from collections.abc import Sequence
from statistics import median

import numpy as np

LENGTHS = (3, 7, 15)  # of guesses, which makes 4 to 16 rows; kernels work on fours
ON_CPU, ON_GPU = 0.45, 0.05  # each guessed token, until it has been measured
WORTH_IT = 1.15  # the least gain to expect, since the odds and the costs are both rough
CLEARLY = 1.3
SAMPLES = 5
STALE_AFTER = 16  # forwards, since the context grows and the machine's load changes
RETRY_AFTER = 3000  # plain forwards, in case a high cost was the machine's doing


class Costs:
    def __init__(self, each: float) -> None:
        self._usual = each
        self._each = dict.fromkeys(LENGTHS, each)
        self._measured = {length: deque[float](maxlen=SAMPLES) for length in LENGTHS}
        self._plain = deque[float](maxlen=SAMPLES)
        self._since_plain = self._since_retry = 0

    @property
    def plain_seconds(self) -> float:
        """0 until this reply has had a forward with no guesses."""
        return median(self._plain) if self._plain else 0.0

    def begin_reply(self) -> None:
        self._plain.clear()
        for length, measured in self._measured.items():
            if len(measured) == SAMPLES and CLEARLY * median(measured) < self._cost(length):
                self._adopt(length, median(measured))

    def note(self, length: int, seconds: float) -> None:
        """Of a forward that checked `length` guesses."""
        if not length:
            self._note_plain(seconds)
            return
        self._since_plain += 1
        if length in LENGTHS and self.plain_seconds and self._since_plain <= STALE_AFTER:
            (measured := self._measured[length]).append(seconds / self.plain_seconds)
            latest = list(measured)[-3:]
            if len(latest) == 3 and min(latest) > CLEARLY * self._cost(length):
                self._adopt(length, median(latest))

    def best_length(self, odds: Sequence[float], each: float = 0.0) -> int:
        """How many tokens to guess, if any. `each` is what it costs to think of one."""
        expected = 1 + np.cumsum(np.cumprod(odds))
        gains = {
            length: expected[length - 1] / (self._cost(length) + each * length)
            for length in LENGTHS
            if length <= len(odds)
        }
        best = max(gains, key=lambda length: gains[length], default=0)
        return best if best and gains[best] >= WORTH_IT else 0

    def _cost(self, length: int) -> float:
        return 1 + self._each[length] * length

    def _adopt(self, length: int, cost: float) -> None:
        """It is also the best guess for the lengths that have hardly been tried."""
        for other, measured in self._measured.items():
            if other == length or len(measured) < 3:
                self._each[other] = max(0.0, cost - 1) / length

    def _note_plain(self, seconds: float) -> None:
        self._plain.append(seconds)
        self._since_plain, self._since_retry = 0, (self._since_retry + 1) % RETRY_AFTER
        if not self._since_retry:
            for length in (each for each in LENGTHS if self._each[each] > self._usual):
                self._each[length] = self._usual
                self._measured[length].clear()
