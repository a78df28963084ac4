"""Lets a draft model guess only for as long as it pays its way.

Its time comes out of a purse, which gets a small share of the large model's time, and half of
what the draft saves. So one that never wins costs no more than that share.
"""

import time
from collections.abc import Sequence

from loaders.runtime.speculation.costs import LENGTHS, Costs
from loaders.runtime.speculation.draft import DraftModel

SHARE = 0.015
FULLEST = 5.0  # seconds
MEMORY = 0.95


class Drafting:
    def __init__(self, draft: DraftModel, costs: Costs) -> None:
        self._draft, self._costs = draft, costs
        self._purse = 0.0  # seconds
        self._odds, self._each = 0.7, 0.1  # that a guess is right, and its cost in plain forwards
        self._spent = 0.0  # on the guesses that are being checked

    def earn(self, seconds: float) -> None:
        self._purse = min(FULLEST, self._purse + SHARE * seconds)

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        plain = self._costs.plain_seconds
        if not (plain and most and self._purse > plain / 2):
            return []
        # With no length that promises a gain, one token shows whether that is still so.
        length = self._costs.best_length([self._odds] * min(most, LENGTHS[-1]), self._each) or 1
        began = time.perf_counter()
        guesses = self._draft.guess(tokens, length)
        self._spent = time.perf_counter() - began
        if guesses:
            self._each = _blended(self._each, self._spent / plain / len(guesses))
        else:  # it is unsure, or catching up with the text
            self._purse -= self._spent
        return guesses

    def settle(self, guessed: int, right: int, seconds: float) -> None:
        """`seconds` are those of the forward that checked them."""
        for is_right in [True] * right + [False] * (right < guessed):
            self._odds = _blended(self._odds, is_right)
        saved = (1 + right) * self._costs.plain_seconds - seconds - self._spent
        self._purse = min(FULLEST, self._purse + min(saved, saved / 2))


def _blended(known: float, outcome: float) -> float:
    return MEMORY * known + (1 - MEMORY) * outcome
