"""Guesses that a reply goes on as it did the last time that the same tokens came up.

Each guess of one token is checked against the reply, whether or not it was used. So it learns at
no cost how far this reply copies, and what it learns depends on the tokens alone.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

# For matches of 1, 2-3, 4-7, 8-15 and more tokens: how often the next token agrees in a chat.
USUAL_ODDS = (0.15, 0.35, 0.55, 0.75, 0.9)
LONG = 6  # tokens, from which a match is taken for copying
NEAR = 6  # tokens that an edit may change or skip, and still count as the same stretch
MEMORY = 0.92  # the weight of what is known, against one more outcome


class Lookup:
    def __init__(self, prompt: Sequence[int], limit: int) -> None:
        """`limit` is the most tokens that prompt and reply will come to."""
        self._tokens = np.empty(max(limit, len(prompt)), dtype=np.int64)
        self._tokens[: len(prompt)] = prompt
        self._length = len(prompt)
        # Where earlier stretches that equal the text's end stop, and how long they are.
        self._ends: NDArray[np.intp] = np.empty(0, dtype=np.intp)
        self._matched: NDArray[np.intp] = np.empty(0, dtype=np.intp)
        self._source = self._match = 0  # of the best one
        self._copied_to = self._copied = self._copied_at = 0  # of the last long one, and when
        self._odds = list(USUAL_ODDS)

    def follow(self, tokens: Sequence[int]) -> None:
        """`tokens` is the prompt and the reply so far."""
        for token in tokens[self._length :]:
            if self._match:
                kind, is_right = _kind(self._match), self._tokens[self._source] == token
                self._odds[kind] = MEMORY * self._odds[kind] + (1 - MEMORY) * float(is_right)
            self._add(token)

    def odds(self, most: int) -> list[float]:
        """That each guess is right, if those before it were."""
        return [self._odds[_kind(self._match + step)] for step in range(most * bool(self._match))]

    def guess(self, count: int) -> list[int]:
        """A stretch that runs into the text's end repeats."""
        stretch = self._tokens[self._source : min(self._length, self._source + count)]
        return [int(token) for token in np.resize(stretch, count)]

    def _add(self, token: int) -> None:
        places = np.flatnonzero(self._tokens[: self._length] == token)
        before = np.zeros(self._length + 1, dtype=np.intp)
        before[self._ends] = self._matched
        self._ends, self._matched = places + 1, before[places] + 1
        self._tokens[self._length] = token
        self._length += 1
        if self._length - self._copied_at <= NEAR:
            # After a changed word, an edit goes on from where it was.
            onward = np.flatnonzero(self._ends > self._copied_to)[:1]
            onward = onward[self._ends[onward] <= self._copied_to + NEAR]
            self._matched[onward] = np.maximum(self._matched[onward], self._copied // 2)
        self._match = int(self._matched.max(initial=0))
        if self._match:
            self._source = int(self._ends[self._matched == self._match][-1])
        if self._match >= LONG:
            self._copied_to, self._copied, self._copied_at = self._source, self._match, self._length


def _kind(match: int) -> int:
    return min(match.bit_length(), len(USUAL_ODDS)) - 1
