"""The characters: the user's own, ours, and those that extensions offer.

Only the user's can be changed. The id of any other has its source before a colon.
"""

import functools
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters import pictures
from modules.characters.card import Card
from modules.characters.documents import card_document, card_from, tidy_card
from modules.characters.folder import Folder, by_name, find, ids_for, slug, writing
from modules.characters.values import as_words, bad_file, dig, readable
from modules.files import write_whole
from modules.paths import ROOT

BUNDLED = "loadstone"
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")

Offered = Callable[[], Iterable[tuple[str, Card]]]


@dataclass(frozen=True)
class Listing:
    name: str
    tags: tuple[str, ...]
    description: str
    notes: str
    lore_entries: int

    @classmethod
    def of(cls, card: Card) -> "Listing":
        tags = tuple(map(readable, as_words(card.data.get("tags"))))
        entries = dig(card.data, "character_book", "entries")
        count = len(entries) if isinstance(entries, list | dict) else 0
        return cls(card.name, tags, card.text("description"), card.text("creator_notes"), count)


class Cards:
    def __init__(self, folder: Path, offered: Offered) -> None:
        self._own = Folder(folder, _listing)
        self._bundled = Folder(ROOT / "presets" / "characters", _listing)
        self._offered = offered
        self._thumbnail = functools.lru_cache(maxsize=2048)(_thumbnail)

    def listings(self) -> dict[str, Listing]:
        return self._not_own() | self._own.summaries()

    def names(self) -> dict[str, str]:
        return by_name({id: each.name or "Unnamed" for id, each in self.listings().items()})

    def search(self, query: str) -> dict[str, Listing]:
        """Those that have every word. A word in the name or a tag puts one first."""
        words, ranked = query.casefold().split(), []
        for id, each in self.listings().items():
            title = " ".join([each.name, *each.tags]).casefold()
            missing = [word for word in words if word not in title]
            text = f"{each.description} {each.notes}".casefold() if missing else ""
            if all(word in text for word in missing):
                ranked.append((len(missing), each.name.casefold(), id, each))
        return {id: each for *_, id, each in sorted(ranked)}

    def problems(self) -> list[str]:
        return self._own.problems() + self._bundled.problems()

    def find(self, wanted: str) -> str:
        folder, id = self._place(wanted)
        if (path := folder.file(id)) and path.name in os.listdir(folder.path):  # in this very case
            return wanted
        return find(self.names(), wanted, "character")

    def get(self, wanted: str) -> Card:
        whole_id = self.find(wanted)
        folder, id = self._place(whole_id)
        if not folder.file(id) and (offer := self._offers().get(whole_id)):
            return tidy_card(offer, "Unnamed")
        card: Card = folder.read(id, _card)
        picture = _picture_file(folder, id)
        return replace(card, picture=_bytes_of(picture) if picture else None)

    def thumbnail(self, whole_id: str, side: int) -> str | None:
        if picture := _picture_file(*self._place(whole_id)):
            with suppress(OSError):
                status = picture.stat()
                return self._thumbnail(picture, side, status.st_mtime_ns, status.st_ino)
        offer = self._offers().get(whole_id) if source_of(whole_id) else None
        return self._thumbnail(offer.picture, side) if offer and offer.picture else None

    def holding(self, card: Card) -> str | None:
        """The id of one of the user's that is the same, picture and all."""
        for id in self._own.holding(card.name, card_document(card)):
            if self.get(id).picture == (pictures.portrait(card.picture) if card.picture else None):
                return id
        return None

    def has_namesake(self, id: str, name: str) -> bool:
        """For one just added. A first id spares a look at each of what may be thousands."""
        listings = self._not_own() if id == slug(name) else self.listings()
        return any(each.name == name for other, each in listings.items() if other != id)

    def add(self, card: Card) -> str:
        picture = pictures.portrait(card.picture) if card.picture else None
        return self._own.add(card.name, card_document(card), picture)

    def save(self, id: str, card: Card) -> str:
        """Gives the id, which is a new one unless the character was the user's own."""
        if not self._own.file(id):
            return self.add(card)
        old = _picture_file(self._own, id)
        if card.picture != (old and _bytes_of(old)):
            self._set_picture(id, pictures.portrait(card.picture) if card.picture else None)
        self._own.write(id, card_document(card))
        return id

    def delete(self, id: str) -> None:
        if source_of(id):
            problem = "This character is built in, or comes from an extension, so it stays."
            raise LoadstoneError(problem, "invalid_request")
        if self._own.file(id):
            self._set_picture(id, None)
            self._own.delete(id)

    def _set_picture(self, id: str, picture: bytes | None) -> None:
        with writing(self._own.path):
            if picture:
                write_whole(self._own.path / f"{id}.png", picture)
            while not picture and (old := _picture_file(self._own, id)):
                old.unlink()

    def _place(self, whole_id: str) -> tuple[Folder[Listing], str]:
        if source_of(whole_id) == BUNDLED:
            return self._bundled, whole_id.partition(":")[2]
        return self._own, whole_id

    def _not_own(self) -> dict[str, Listing]:
        bundled = {f"{BUNDLED}:{id}": each for id, each in self._bundled.summaries().items()}
        return {id: Listing.of(card) for id, card in self._offers().items()} | bundled

    def _offers(self) -> dict[str, Card]:
        offers: dict[str, Card] = {}
        for source, card in self._offered():
            if isinstance(card.data, dict):
                ids = (f"{source}:{id}" for id in ids_for(card.name))
                offers[next(id for id in ids if id not in offers)] = card
        return offers


def source_of(id: str) -> str:
    """`BUNDLED`, an extension's name, or empty for the user's own."""
    return id.rpartition(":")[0]


def _card(document: Any, id: str) -> Card:
    if card := card_from(document, id):
        return card
    raise bad_file("It is not a character card.")


def _listing(document: Any, id: str) -> Listing:
    return Listing.of(_card(document, id))


def _picture_file(folder: Folder[Listing], id: str) -> Path | None:
    if not (file := folder.file(id)):
        return None
    return next(filter(Path.is_file, map(file.with_suffix, PICTURE_SUFFIXES)), None)


def _bytes_of(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise bad_file(f"{path} cannot be read: {error.strerror}.") from error


def _thumbnail(picture: Path | bytes, side: int, *_version: int) -> str | None:
    with suppress(LoadstoneError):
        return pictures.thumbnail(
            _bytes_of(picture) if isinstance(picture, Path) else picture, side
        )
    return None
