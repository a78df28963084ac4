"""Finds where the best tokens reach a share of the odds, without sorting a whole vocabulary."""

from collections.abc import Iterator

import numpy as np

from loaders.runtime.engine import Logits
from loaders.runtime.sampling.candidates import Candidates, Ids

_FEW = 4096  # so many are quick to sort
_STRIDE = 61
_TRIES = 3


def nucleus_floor(scores: Logits, weights: Logits, mass: float) -> float:
    """The score of the last token needed, going from the highest score down."""
    total = float(weights.sum())
    needed = mass * total
    for band, above in _bands(scores, weights, total - needed):
        if len(band) and (above < needed or not above) and above + _sum(weights[band]) >= needed:
            return _floor(scores[band], weights[band], needed - above)
    return _floor(scores, weights, needed)


def try_nucleus(pool: Candidates, mass: float, random: np.random.Generator) -> int | None:
    """A draw as after top-p, without finding its floor: one that falls outside is taken back.

    None if a few all do. Either way, the odds are those of cutting first.
    """
    for _ in range(_TRIES):
        token = pool.draw(random)
        higher = pool.logits > pool.logits[pool.ids.searchsorted(token)]
        if (pool.weights * higher).sum() < mass * pool.weights.sum():
            return token
    return None


def _bands(scores: Logits, weights: Logits, spare: float) -> Iterator[tuple[Ids, float]]:
    """Guesses at the tokens among which the floor lies, each with the weight that scores higher."""
    if len(scores) <= _FEW:
        return
    if np.count_nonzero(head := scores >= scores.max() - np.float32(7)) <= _FEW:
        yield np.flatnonzero(head), 0
    # What is cut off is made of many light tokens, so a sample of them tells where it ends.
    order = np.argsort(scores[::_STRIDE]) * _STRIDE
    edge = int(np.cumsum(weights[order], dtype=np.float64).searchsorted(spare / _STRIDE))
    for margin in (40, 200):
        low = scores[order[edge - margin]] if edge > margin else -np.inf
        high = scores[order[edge + margin]] if edge + margin < len(order) else np.inf
        higher = scores > high
        yield np.flatnonzero((scores >= low) ^ higher), float((weights * higher).sum())


def _floor(scores: Logits, weights: Logits, needed: float) -> float:
    order = np.argsort(scores)[::-1]
    last = int(np.cumsum(weights[order], dtype=np.float64).searchsorted(needed))
    return float(scores[order[min(last, len(order) - 1)]])  # rounding may leave the sum just short


def _sum(weights: Logits) -> float:
    return float(weights.sum(dtype=np.float64))
