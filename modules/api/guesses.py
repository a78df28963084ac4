"""Bounds how fast the key can be guessed from one address.

Only different wrong keys count, so a client that keeps sending an old one locks nobody out.
"""

import time
from collections.abc import Iterable

from loaders.errors import LoadstoneError

MOST_GUESSES = 20
GUESS_SECONDS = 60
MOST_ADDRESSES = 10_000


class Guesses:
    def __init__(self) -> None:
        self._tries: dict[str, tuple[float, set[int]]] = {}  # when they lapse, and their hashes

    def check(self, address: str) -> None:
        """It refuses the right key too, or the refusal would tell a guess from the key."""
        end, keys = self._tries.get(address, (0.0, set()))
        if len(keys) >= MOST_GUESSES and end > time.monotonic():
            message = "Too many wrong keys have come from this address. Try again in a minute."
            raise LoadstoneError(message, "too_many_wrong_keys")

    def note(self, address: str, wrong_keys: Iterable[str]) -> None:
        end, keys = self._tries.pop(address, (0.0, set()))
        if end <= (now := time.monotonic()):
            end, keys = now + GUESS_SECONDS, set()
        self._tries[address] = end, keys | set(map(hash, wrong_keys))
        if len(self._tries) > MOST_ADDRESSES:
            del self._tries[next(iter(self._tries))]
