"""Don't Repeat Yourself: lowers a token that would prolong a repeat, the more the longer it is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from loaders.hooks import Logits, Settings, Tokenizer

LONGEST = 50  # a longer repeat counts as this long
HEAVIEST = 1e30  # a penalty that float32 can still hold


class Dry:
    def __init__(self, tokenizer: Tokenizer, settings: Settings) -> None:
        self._pieces, self._settings = tokenizer.pieces, settings
        breakers = settings["dry_sequence_breakers"]
        self._breakers = [text.encode(errors="replace") for text in breakers]
        self._ids: NDArray[np.intp] = np.empty(0, np.intp)
        # For each token: how many before it are the same as those that the text ends with.
        self._matches = np.empty(0, np.intp)

    def __call__(self, token_ids: Sequence[int], logits: Logits) -> Logits:
        self._read(token_ids)
        free, reach = self._settings["dry_allowed_length"], self._settings["dry_range"]
        ids, matches = self._ids[-reach:], self._matches[-reach:]
        places = np.flatnonzero(matches)
        # A repeat reaches back neither out of the range, nor across a breaker.
        lengths = np.minimum(np.minimum(matches[places], places), self._unbroken(token_ids))
        counts = lengths >= max(free, 1)
        longest = np.zeros(len(logits), np.int8)
        np.maximum.at(longest, ids[places[counts]], lengths[counts].astype(np.int8))
        for token in np.flatnonzero(longest > 0).tolist():
            if not any(breaker in self._pieces[token] for breaker in self._breakers):
                growth = self._settings["dry_base"] ** (int(longest[token]) - free)
                logits[token] -= min(self._settings["dry_multiplier"] * growth, HEAVIEST)
        return logits

    def _read(self, token_ids: Sequence[int]) -> None:
        """Each new token prolongs the matches that it continues, and ends the others."""
        known = len(self._ids)
        self._ids = ids = np.append(self._ids, np.array(token_ids[known:], np.intp))
        matches = np.zeros(len(ids), np.intp)
        matches[:known] = self._matches
        for end in range(max(known, len(ids) - LONGEST), len(ids)):
            matches[1 : end + 1] = (matches[:end] + 1) * (ids[:end] == ids[end])
        self._matches = matches

    def _unbroken(self, token_ids: Sequence[int]) -> int:
        """How many tokens have come since the last breaker, which may span several."""
        pieces = [self._pieces[token] for token in token_ids[-LONGEST:]]
        text = b"".join(pieces)
        ends = (text.rfind(each) + len(each) for each in self._breakers if each in text)
        starts = np.cumsum([0, *map(len, pieces)])[:-1]
        return int(np.count_nonzero(starts >= max(ends, default=0)))
