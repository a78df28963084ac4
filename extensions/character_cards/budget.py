"""Keeps lore within its share of the context, and counts tokens only when it has to."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .entries import Book, Entry
from .macros import Macros
from .scene import Scene

BYTES_PER_TOKEN = 6  # more than most text has, so that one batch usually fills the budget


@dataclass
class Lore:
    entry: Entry
    text: str
    hidden_keys: list[str]
    tokens: int  # at most, until it has been counted
    is_counted: bool = False


class Budget:
    """The first entry that does not fit ends all lore, or its book's if that limit was met."""

    def __init__(self, scene: Scene, macros: Macros, limit: int) -> None:
        self._scene, self._macros, self._limit = scene, macros, limit
        self.kept: list[Lore] = []
        self.is_spent = False
        self._full_books: set[Book] = set()

    def admit(self, entries: list[Entry]) -> list[Lore]:
        before = len(self.kept)
        for batch in self._batches(entries):
            self._scene.check_time()
            if not self._fits(self.kept + batch):
                self._measure(self.kept + batch)
            used = _tokens_by_book(self.kept)
            for lore in batch:
                book = lore.entry.book
                if book in self._full_books or 0 < book.token_budget < used[book] + lore.tokens:
                    self._full_books.add(book)
                elif used.total() + lore.tokens > self._limit:
                    self.is_spent = True
                    return self.kept[before:]
                else:
                    used[book] += lore.tokens
                    self.kept.append(lore)
        return self.kept[before:]

    def _batches(self, entries: list[Entry]) -> Iterator[list[Lore]]:
        """Counting is a round trip to the model, so it is done for many at once, but not all."""
        batch, size = [], 0
        for entry in entries:
            if entry.book not in self._full_books:
                text = self._macros.expand(entry.content, is_lasting=entry.is_steady)
                most = len(text.encode(errors="replace")) + 1  # no token is less than a byte
                batch.append(Lore(entry, text, self._macros.hidden_keys, most))
                if (size := size + most) > BYTES_PER_TOKEN * self._limit:
                    yield batch
                    batch, size = [], 0
        yield batch

    def _fits(self, lore: Sequence[Lore]) -> bool:
        used = _tokens_by_book(lore)
        is_any_over = any(0 < book.token_budget < tokens for book, tokens in used.items())
        return used.total() <= self._limit and not is_any_over

    def _measure(self, lore: Sequence[Lore]) -> None:
        if unknown := [each for each in lore if not each.is_counted]:
            counts = self._scene.turn.count_tokens([each.text for each in unknown])
            for each, tokens in zip(unknown, counts, strict=True):
                each.tokens, each.is_counted = tokens, True


def _tokens_by_book(lore: Sequence[Lore]) -> Counter[Book]:
    used: Counter[Book] = Counter()
    for each in lore:
        used[each.entry.book] += each.tokens
    return used
