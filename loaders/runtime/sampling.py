"""Picks the next token. The order is penalties, temperature, top-k, top-p, min-p."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.hooks import Processor
from loaders.runtime.engine import Logits
from loaders.sampling import Sampling

Ids = NDArray[np.intp]


class Sampler:
    """One request's sampler, with a random generator of its own."""

    def __init__(
        self,
        settings: Sampling,
        prompt_length: int,
        seed: int,
        processors: Sequence[Processor] = (),
        named: Mapping[str, Processor] | None = None,
    ) -> None:
        self._settings = settings
        self._prompt_length = prompt_length
        self._processors = [*processors, *(named or {}).values()]
        # Named, because numpy's default generator may change and seeds must not.
        self._random = np.random.Generator(np.random.PCG64(seed))

    def pick(self, logits: Logits, tokens: Sequence[int]) -> int:
        """`tokens` is the prompt and the reply so far. `logits` is overwritten."""
        for process in self._processors:
            logits = process(tokens, logits)
        apply_penalties(logits, tokens, self._prompt_length, self._settings)
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):  # argmax finds a NaN first
            raise LoadstoneError(
                "The model's output is not a number. Its weights may be damaged, or this loader "
                "may not suit the hardware: download it again, or try another loader.",
                "bad_logits",
            )
        if self._settings.temperature == 0:
            return best
        ids, weights = candidates(logits, self._settings)
        cumulative = np.cumsum(weights, dtype=np.float64)
        return int(ids[cumulative.searchsorted(self._random.random() * cumulative[-1], "right")])


def apply_penalties(
    logits: Logits, tokens: Sequence[int], prompt_length: int, settings: Sampling
) -> None:
    reach = settings.repetition_penalty_range
    start = max(0, len(tokens) - reach) if reach else 0
    if settings.repetition_penalty != 1:
        seen = np.asarray(tokens[start:], dtype=np.intp)
        values, penalty = logits[seen], settings.repetition_penalty
        logits[seen] = np.where(values > 0, values / penalty, values * penalty)
    if settings.presence_penalty or settings.frequency_penalty:
        reply = np.asarray(tokens[max(start, prompt_length) :], dtype=np.intp)
        used, counts = np.unique(reply, return_counts=True)
        logits[used] -= settings.presence_penalty + settings.frequency_penalty * counts


def candidates(logits: Logits, settings: Sampling) -> tuple[Ids, Logits]:
    """The tokens still in the draw, in the order of their ids, and their relative weights.

    Each filter keeps the tokens above some weight, so only that floor is computed, and ties
    are treated alike whatever the sorting algorithm.
    """
    weights = np.exp((logits - logits.max()) / np.float32(max(settings.temperature, 1e-6)))
    floor, pool = 0.0, weights
    if 0 < settings.top_k < len(weights):
        floor = float(np.partition(weights, -settings.top_k)[-settings.top_k])
        pool = weights[weights >= floor]
    if settings.top_p < 1:
        floor = _top_p_floor(pool, settings.top_p)
    ids = np.flatnonzero(weights >= max(floor, settings.min_p, 1e-30))
    return ids, weights[ids]


def _top_p_floor(weights: Logits, top_p: float) -> float:
    """The weight of the last token needed to reach `top_p`. The heaviest weighs 1."""
    needed = top_p * float(weights.sum())
    # A few tokens usually hold nearly all of the weight, so sort only those.
    for cutoff in (1e-3, 1e-5, 0.0):
        heaviest = np.sort(weights[weights >= cutoff])[::-1]
        cumulative = np.cumsum(heaviest, dtype=np.float64)
        if cumulative[-1] >= needed:
            return float(heaviest[cumulative.searchsorted(needed)])
    return float(heaviest[-1])  # rounding left the sum just short
