"""Mirostat (Basu and others, 2020): a cut-off that is steered by how surprising each draw was."""

import math
from collections.abc import Sequence

import numpy as np

from loaders.runtime.sampling.candidates import Candidates
from loaders.runtime.sampling.shaping import top_k, unsurprising
from loaders.sampling import Sampling

_BIT = math.log(2)
_FITTED = 100  # tokens from which version 1 estimates the odds' slope


class Mirostat:
    """It draws the token itself, so the steps after it have only that one."""

    def __init__(self, settings: Sampling, random: np.random.Generator) -> None:
        self._target, self._rate = settings.mirostat_tau, settings.mirostat_eta
        self._cut = self._by_rank if settings.mirostat_mode == 1 else self._by_surprise
        self._random = random
        self._limit = 2 * self._target  # the paper's mu, in bits

    def __call__(self, pool: Candidates, _: Sequence[int]) -> Candidates:
        pool = self._cut(pool.living()).living()
        drawn = pool.ids == pool.draw(self._random)
        self._limit -= self._rate * (float(pool.surprises[drawn][0]) / _BIT - self._target)
        return pool.only(drawn)

    def _by_surprise(self, pool: Candidates) -> Candidates:
        return unsurprising(pool, self._limit * _BIT)

    def _by_rank(self, pool: Candidates) -> Candidates:
        """Fits Zipf's law to the likeliest, and keeps as many as would give the limit."""
        if (count := len(pool.ids)) == 1:
            return pool
        head = np.sort(top_k(pool, _FITTED).logits)[::-1][:_FITTED]
        ranks = np.diff(np.log(np.arange(1, len(head) + 1)))
        slope = max(float(ranks @ -np.diff(head) / (ranks @ ranks)), 1e-6)
        excess = slope - 1 or 1e-9
        log_kept = (math.log(excess / (1 - count**-excess)) + self._limit * _BIT) / slope
        return top_k(pool, max(1, int(math.exp(min(log_kept, math.log(count + 1))))))
