"""The tokens that are still in the draw. A step may remove one, and none can bring it back."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from loaders.runtime.engine import Logits

Ids = NDArray[np.intp]
Mask = NDArray[np.bool_]

# So far below the best, a token has no chance at any temperature, and would only skew statistics.
HOPELESS = 1e4
_BLOCK = 512


class Candidates:
    """Never changed: each step makes another. What is derived is worked out once, if at all."""

    def __init__(
        self, ids: Ids, logits: Logits, size: int, uncut: "Candidates | None" = None
    ) -> None:
        self.ids = ids  # ascending, so that a draw never depends on how ties were sorted
        self.logits = logits  # one for each id; -inf is out of the draw
        self.size = size  # of the vocabulary
        self.uncut = uncut  # as they were before the first cut-off

    @cached_property
    def best(self) -> float:
        return float(self.logits.max(initial=-np.inf))

    @cached_property
    def weights(self) -> Logits:
        """The odds, with 1 for the best."""
        below: Logits = self.logits - np.float32(self.best)
        np.exp(below, out=below)
        return below

    @cached_property
    def surprises(self) -> Logits:
        """Minus the log of each one's probability."""
        return (np.float32(self.best) - self.logits) + np.float32(math.log(self.weights.sum()))

    @cached_property
    def entropy(self) -> float:
        return float((self.weights * self.surprises).sum() / self.weights.sum())

    @property
    def is_empty(self) -> bool:
        return self.best == -np.inf

    def having(self, logits: Logits) -> "Candidates":
        return Candidates(self.ids, logits, self.size, self.uncut)

    def only(self, kept: Mask) -> "Candidates":
        if np.count_nonzero(kept) * 4 < len(kept):
            return self._gathered(kept)
        # Gathering much of a row is slow, and so is working out its weights again.
        result = Candidates(self.ids, _masked(self.logits, kept), self.size, self.uncut or self)
        if "weights" in vars(self) and result.best == self.best:
            result.weights = self.weights * kept
        return result

    def living(self) -> "Candidates":
        """With finite logits only."""
        floor = np.float32(self.best - HOPELESS)
        return self if self.logits.min() >= floor else self._gathered(self.logits >= floor)

    def changed(self, tokens: Ids, change: Callable[[Logits, Mask], Logits]) -> "Candidates":
        """`change` gets the logits of those `tokens` that are here, and which ones they are."""
        places = tokens if self._is_whole else self.ids.searchsorted(tokens)
        here = self.ids.take(places, mode="clip") == tokens
        logits = self.logits.copy()
        logits[places[here]] = change(logits[places[here]], here)
        return self.having(logits)

    def plus(self, tokens: Ids, amounts: Logits) -> "Candidates":
        return self.changed(tokens, lambda logits, here: logits + amounts[here])

    def without(self, tokens: Ids) -> "Candidates":
        return self.changed(tokens, lambda logits, _: np.full_like(logits, -np.inf))

    def row(self) -> Logits:
        """A logit for every token, as extensions take them."""
        if self._is_whole:
            return self.logits
        row = np.full(self.size, -np.inf, np.float32)
        row[self.ids] = self.logits
        return row

    def adopting(self, row: Logits) -> "Candidates":
        """With the logits that an extension made."""
        logits = row if self._is_whole else row.take(self.ids)
        if self.logits.min() == -np.inf:
            logits = _masked(logits, self.logits > -np.inf)
        result = self.having(logits)
        if HOPELESS < abs(result.best) < np.inf:  # a later step could overflow
            return self.having(logits - np.float32(result.best))
        return result

    def likeliest(self) -> int:
        return int(self.ids[self.logits.argmax()])

    def draw(self, random: np.random.Generator) -> int:
        """One token, by its odds. It always takes the same count of random numbers.

        Each id has its own luck, so the slightly other odds of another loader seldom change the
        winner, as they would shift a running sum. Blocks of ids race first, to need less luck.
        """
        firsts = np.arange(0, self.size, _BLOCK)
        starts = firsts if self._is_whole else self.ids.searchsorted(firsts)
        ends = np.append(starts[1:], len(self.ids))
        blocks = np.flatnonzero(ends > starts)
        luck = random.random(len(firsts) + _BLOCK)
        block = blocks[_race(np.add.reduceat(self.weights, starts[blocks]), luck[blocks])]
        within = slice(starts[block], ends[block])
        ids, weights = self.ids[within], self.weights[within]
        return int(ids[_race(weights, luck[len(firsts) + ids % _BLOCK])])

    def _gathered(self, kept: Mask) -> "Candidates":
        places = np.flatnonzero(kept)
        ids = places if self._is_whole else self.ids.take(places)
        return Candidates(ids, self.logits.take(places), self.size, self.uncut or self)

    @property
    def _is_whole(self) -> bool:
        return len(self.ids) == self.size


def _masked(logits: Logits, kept: Mask) -> Logits:
    """As np.where(kept, logits, -inf), which takes several times as long on an irregular mask."""
    ceiling = kept.astype(np.float32)
    ceiling -= 0.5
    ceiling *= np.inf
    return np.minimum(logits, ceiling, out=ceiling)


def _race(weights: Logits, luck: NDArray[np.float64]) -> int:
    """The first to finish, when each takes an exponential time with its weight for a rate."""
    return int((weights / -np.log(np.maximum(luck, 1e-300))).argmax())
