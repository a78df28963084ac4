"""Finds the tokens that complete a phrase. All text here is case-folded."""

import bisect
import functools
import re

import numpy as np
from numpy.typing import NDArray

from loaders.hooks import Tokenizer


class Phrases:
    def __init__(
        self, tokenizer: Tokenizer, unseen: frozenset[int], phrases: frozenset[str]
    ) -> None:
        self._pieces, self._phrases = tokenizer.pieces, phrases
        self.longest = max(map(len, phrases))
        self._pattern = re.compile("|".join(map(re.escape, phrases)))
        self._beginnings = {phrase[:size] for phrase in phrases for size in range(len(phrase))}
        shown = [each for each in enumerate(self._pieces) if each[0] not in unseen]
        self._sorted = sorted((_fold(piece), token) for token, piece in shown)
        self._holding = [token for text, token in self._sorted if self._pattern.search(text)]
        # These can finish a character that the token before them began.
        self._finishing = [token for token, piece in shown if b"\x80" <= piece < b"\xc0"]
        self._after = functools.lru_cache(maxsize=4096)(self._find)

    def completing(self, text: str, unfinished: bytes) -> NDArray[np.intp]:
        """After `text`, and the first bytes of a character that may follow it."""
        endings = (text[start:] for start in range(len(text) + 1))
        return self._after(next(each for each in endings if each in self._beginnings), unfinished)

    def _find(self, begun: str, unfinished: bytes) -> NDArray[np.intp]:
        tokens = list(self._holding)
        if unfinished:
            texts = {
                each: begun + _fold(unfinished + self._pieces[each]) for each in self._finishing
            }
            tokens += [token for token, text in texts.items() if self._pattern.search(text)]
        else:
            for phrase in self._phrases:
                for size in range(1, len(phrase)):
                    if begun.endswith(phrase[:size]):
                        tokens += self._starting_with(phrase[size:])
        return np.array(tokens, np.intp)

    def _starting_with(self, text: str) -> list[int]:
        first, end = (bisect.bisect(self._sorted, (each,)) for each in (text, f"{text}\U0010ffff"))
        return [token for _, token in self._sorted[first:end]]


def _fold(data: bytes) -> str:
    return data.decode(errors="replace").casefold()
