"""Where guesses come from. A wrong guess costs time, and never changes a reply."""

from collections.abc import Sequence
from typing import Protocol


class Guesser(Protocol):
    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        """Up to `most` tokens that may follow. It sees one reply at a time, mostly as it grows."""
