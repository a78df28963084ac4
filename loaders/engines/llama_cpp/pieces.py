"""Estimates how many separate ranges of the cache each slot lies in.

Replies that run together take cells in turns. Without flash attention, llama.cpp copies a slot
by listing each number of each range, at 72 bytes an entry: gigabytes, for a large model's slot
in a thousand ranges.
"""

FEW = 32
TOKENS_PER_PIECE = 18  # from here on, the list is smaller than the copy


class Pieces:
    def __init__(self, slots: int) -> None:
        self._counts = [0] * slots
        self._gaps = 0  # between the pieces. New tokens fill them first.
        self._last_grown: int | None = None

    def grow(self, slot: int, tokens: int) -> None:
        filled = min(self._gaps, tokens)
        self._gaps -= filled
        self._counts[slot] += filled + (slot != self._last_grown or not self._counts[slot])
        self._last_grown = slot

    def cut(self, slot: int, length: int, kept: int) -> None:
        lost = self._counts[slot] * (length - kept) // max(length, 1)
        self._counts[slot] -= lost
        self._gaps = min(self._gaps + lost, sum(self._counts))

    def can_save(self, slot: int, length: int) -> bool:
        return _are_few(self._counts[slot], length)

    def can_restore(self, length: int) -> bool:
        return _are_few(min(self._gaps, length), length)


def _are_few(pieces: int, length: int) -> bool:
    return pieces <= max(FEW, length / TOKENS_PER_PIECE)
