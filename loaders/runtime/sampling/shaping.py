"""The samplers that look only at the odds. Each takes candidates whose logits are finite.

A cut-off keeps at least one. It decides by a threshold, so tokens that tie stay or go together,
whatever the sorting algorithm.
"""

import math

import numpy as np

from loaders.runtime.engine import Logits
from loaders.runtime.sampling.candidates import Candidates
from loaders.runtime.sampling.nucleus import nucleus_floor


def temperature(pool: Candidates, value: float) -> Candidates:
    return pool.having(pool.logits / np.float32(max(value, 1e-6)))


def dynamic_temperature(pool: Candidates, low: float, high: float, exponent: float) -> Candidates:
    doubt = pool.entropy / math.log(max(len(pool.ids), 2))
    return temperature(pool, low + (high - low) * min(doubt, 1) ** exponent)


def smoothing(pool: Candidates, factor: float, curve: float) -> Candidates:
    """A parabola under the best logit, which `curve` blends into a cubic."""
    cubic, best = (max(curve, 1) - 1) / 2, np.float32(pool.best)
    gaps = best - pool.logits
    return pool.having(best - factor * gaps * gaps * (1 - cubic + cubic * gaps))


def top_k(pool: Candidates, count: int) -> Candidates:
    count = min(count, len(pool.ids))
    return at_least(pool, np.partition(pool.logits, -count)[-count])


def top_p(pool: Candidates, mass: float) -> Candidates:
    return at_least(pool, nucleus_floor(pool.logits, pool.weights, mass))


def typical(pool: Candidates, mass: float) -> Candidates:
    """The typical tokens are about as surprising as the model expects to be surprised."""
    scores: Logits = -np.abs(pool.surprises - np.float32(pool.entropy))
    return pool.only(scores >= np.float32(nucleus_floor(scores, pool.weights, mass)))


def min_p(pool: Candidates, share: float) -> Candidates:
    return at_least(pool, pool.best + math.log(share))


def top_a(pool: Candidates, share: float) -> Candidates:
    return at_least(pool, pool.best + math.log(share) - math.log(pool.weights.sum()))


def top_n_sigma(pool: Candidates, count: float) -> Candidates:
    deviation = float(pool.logits.std(ddof=1)) if len(pool.ids) > 1 else 0
    return at_least(pool, pool.best - count * deviation)


def epsilon(pool: Candidates, ten_thousandths: float) -> Candidates:
    return unsurprising(pool, _surprise_of(ten_thousandths))


def eta(pool: Candidates, ten_thousandths: float) -> Candidates:
    limit = _surprise_of(ten_thousandths)
    return unsurprising(pool, max(limit, limit / 2 + pool.entropy))


def tail_free(pool: Candidates, mass: float) -> Candidates:
    """Cuts where the sorted odds have done `mass` of their bending."""
    head = np.sort(pool.logits[pool.logits >= pool.best - 20])[::-1]  # the rest are as flat as 0
    odds = np.append(np.exp(head - head[0], dtype=np.float64), (0, 0))
    bends = np.cumsum(np.abs(np.diff(odds, 2)))
    last = int(bends.searchsorted(mass * bends[-1], "right"))
    return at_least(pool, head[min(last, len(head) - 1)])


def at_least(pool: Candidates, logit: float) -> Candidates:
    return pool.only(pool.logits >= np.float32(min(float(logit), pool.best)))


def unsurprising(pool: Candidates, nats: float) -> Candidates:
    return at_least(pool, pool.best + math.log(pool.weights.sum()) - nats)


def _surprise_of(ten_thousandths: float) -> float:
    return math.log(10_000) - math.log(ten_thousandths)
