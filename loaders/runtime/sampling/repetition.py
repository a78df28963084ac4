"""The samplers that look at what has been written."""

from collections.abc import Sequence

import numpy as np

from loaders.runtime.sampling.candidates import Candidates, Ids
from loaders.runtime.sampling.shaping import top_k
from loaders.sampling import Sampling


class Repetition:
    """For one request, whose tokens only grow."""

    def __init__(self, settings: Sampling, prompt_length: int) -> None:
        self._settings, self._prompt_length = settings, prompt_length
        self._known: Ids = np.empty(0, np.intp)

    def scale(self, pool: Candidates, tokens: Sequence[int]) -> Candidates:
        penalty = np.float32(self._settings.repetition_penalty)
        return pool.changed(
            self._recent(tokens, 0), lambda x, _: np.where(x > 0, x / penalty, x * penalty)
        )

    def presence(self, pool: Candidates, tokens: Sequence[int]) -> Candidates:
        used = self._recent(tokens, self._prompt_length)
        return pool.plus(used, np.full(len(used), -self._settings.presence_penalty, np.float32))

    def frequency(self, pool: Candidates, tokens: Sequence[int]) -> Candidates:
        used, counts = np.unique(self._recent(tokens, self._prompt_length), return_counts=True)
        return pool.plus(used, (-self._settings.frequency_penalty * counts).astype(np.float32))

    def no_repeat_ngram(self, pool: Candidates, tokens: Sequence[int]) -> Candidates:
        ids, size = self._all(tokens), self._settings.no_repeat_ngram_size
        if len(ids) < size:
            return pool
        places = np.arange(size - 1, len(ids))  # of each run's last token
        for back in range(1, size):
            places = places[ids[places - back] == ids[-back]]
        allowed = pool.without(ids[places])
        if allowed.is_empty and pool.uncut:  # the cut-offs left only repeats: take the next best
            allowed = pool.uncut.without(ids[places])
            return allowed if allowed.is_empty else top_k(allowed, 1)
        return allowed

    def _recent(self, tokens: Sequence[int], start: int) -> Ids:
        reach = self._settings.repetition_penalty_range or len(tokens)
        return self._all(tokens)[max(start, len(tokens) - reach) :]

    def _all(self, tokens: Sequence[int]) -> Ids:
        """Converts only the new ones: a long list takes longer than all of the samplers."""
        self._known = np.append(self._known, np.array(tokens[len(self._known) :], np.intp))
        return self._known
