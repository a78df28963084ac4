"""The lorebooks that are kept apart from any character."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.card import Card
from modules.characters.choices import Choices
from modules.characters.documents import linked_books, own_book
from modules.characters.folder import Folder, by_name, find, slug
from modules.characters.lorebooks import Book, books_in_use, lorebook_document
from modules.characters.values import as_text, as_texts, bad_file, dig, readable


@dataclass(frozen=True)
class BookListing:
    name: str
    entries: int


class Books:
    def __init__(self, folder: Path, choices: Choices) -> None:
        self._folder, self._choices = Folder(folder, _listing), choices

    def listings(self) -> dict[str, BookListing]:
        return self._folder.summaries()

    def names(self) -> dict[str, str]:
        return by_name({id: each.name for id, each in self.listings().items()})

    def problems(self) -> list[str]:
        return self._folder.problems()

    def document(self, wanted: str) -> dict[str, Any]:
        """The book is its `data`."""
        id = find(self.names(), wanted, "lorebook")
        document: dict[str, Any] = self._folder.read(id, _document)
        return document

    def holding(self, name: str, document: dict[str, Any]) -> str | None:
        return next(self._folder.holding(name, document), None)

    def add(self, name: str, document: dict[str, Any]) -> str:
        return self._folder.add(name, document)

    def save(self, id: str, document: dict[str, Any]) -> str:
        if not self._folder.file(id):
            return self.add(document["data"]["name"], document)
        self._folder.write(id, document)
        return id

    def delete(self, id: str) -> None:
        self._folder.delete(id)
        self.use_everywhere(id, False)

    @property
    def everywhere(self) -> list[str]:
        """The ids of those that are on in every chat."""
        return as_texts(self._choices.get("lorebooks_in_every_chat"))

    def use_everywhere(self, id: str, is_on: bool) -> None:
        def changed(ids: Any) -> list[str]:
            return [each for each in as_texts(ids) if each != id] + [id] * is_on

        self._choices.change("lorebooks_in_every_chat", changed)

    def world_of(self, card: Card) -> str | None:
        """The id of the book that the card names as SillyTavern does, unless it holds that book."""
        world, own = as_text(dig(card.data, "extensions", "world")), own_book(card)
        is_held = own["entries"] and slug(as_text(own.get("name")) or world) == slug(world)
        if not world or is_held:
            return None
        names = self.names()
        called = [id for id, name in names.items() if name.casefold() == world.casefold()]
        return next(iter(called), slug(world) if slug(world) in names else None)

    def in_use(self, card: Card | None) -> tuple[Book, ...]:
        books = [own_book(card)] if card else []
        linked = [*linked_books(card), self.world_of(card)] if card else []
        for id in dict.fromkeys(filter(None, [*linked, *self.everywhere])):
            with suppress(LoadstoneError):  # gone or damaged, as the Characters tab says
                books.append(self._folder.read(id, _document)["data"])
        return books_in_use(books)


def _document(document: Any, id: str) -> dict[str, Any]:
    if found := lorebook_document(document, id):
        return found
    raise bad_file("It is not a lorebook.")


def _listing(document: Any, id: str) -> BookListing:
    book = _document(document, id)["data"]
    return BookListing(readable(book["name"]), len(book["entries"]))
