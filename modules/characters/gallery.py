"""The characters, personas and lorebooks in a data folder."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.characters import formats
from modules.characters.books import Books
from modules.characters.card import Card, Cast, Persona
from modules.characters.cards import Cards, Offered
from modules.characters.choices import Choices
from modules.characters.documents import tidy_card
from modules.characters.lorebooks import lorebook_document
from modules.characters.personas import Personas, tgw_persona
from modules.characters.values import json_bytes, readable

EXTENSION = "character_cards"

_NOT_YET_USED = (
    "It applies to characters that name it or are linked to it. "
    "The Characters tab links it, or turns it on for every chat."
)
_OTHER_WORDS = re.compile(r'lorebook_v3|"keysecondary"|"insertion_order"|^user_bio:', re.MULTILINE)


@dataclass(frozen=True)
class Imported:
    kind: str  # such as character, lorebook or persona
    id: str
    name: str
    notes: tuple[str, ...] = ()
    is_new: bool = True  # or else the same was here already, with this id


class Gallery:
    def __init__(
        self, data: Path, read_card: Callable[[bytes, str], Card | None], offered: Offered
    ) -> None:
        self._read_card = read_card
        self._choices = Choices(data / "gallery.json")
        self.cards = Cards(data / "characters", offered)
        self.books = Books(data / "lorebooks", self._choices)
        self.users = Personas(data / "personas", self._choices)

    def characters(self) -> dict[str, str]:
        """Names, by id."""
        return self.cards.names()

    def personas(self) -> dict[str, str]:
        return self.users.names()

    def cast(self, character: str | None, persona: str | None) -> Cast:
        card = self.cards.get(character) if character else None
        user = self.users.get(persona)
        return Cast(card, user, self.books.in_use(card), bool(persona) and user != Persona())

    def thumbnail(self, id: str) -> str | None:
        """A small data: URL."""
        return self.cards.thumbnail(id, 72)

    def problems(self) -> list[str]:
        """A sentence for each file that cannot be read."""
        parts = self.cards, self.books, self.users, self._choices
        return [problem for part in parts for problem in part.problems()]

    def import_file(
        self, data: bytes, file_name: str, picture: bytes | None = None
    ) -> Imported | None:
        """None if it is no character, lorebook or persona. `picture` is one kept beside it."""
        name = readable(formats.stem(file_name))
        if card := self._read_card(data, file_name):
            return self._import_card(
                tidy_card(replace(card, picture=card.picture or picture), name)
            )
        document = formats.document_in(data, _OTHER_WORDS)
        if book := lorebook_document(document, name):
            here, title = self.books.holding(name, book), readable(book["data"]["name"])
            id = here or self.books.add(name, book)  # SillyTavern knows a book by its file's name
            return Imported("lorebook", id, title, (_NOT_YET_USED,), not here)
        if persona := tgw_persona(document, name):
            notes = ("Its picture was left out: a persona has none here.",) * bool(picture)
            return self.import_persona(persona, notes)
        if formats.read_card(data, file_name):
            raise LoadstoneError(f"It is a character card. Turn on {EXTENSION} to import it.")
        return None

    def import_persona(self, persona: Persona, notes: tuple[str, ...] = ()) -> Imported:
        id = (here := self.users.holding(persona)) or self.users.save("", persona)
        return Imported("persona", id, persona.name, notes, not here)

    def export_character(self, wanted: str) -> bytes:
        """Card V3 JSON in UTF-8, for an id or a name."""
        return formats.card_json(self.cards.get(wanted))

    def export_character_png(self, wanted: str) -> bytes:
        return formats.card_png(self.cards.get(wanted))

    def export_lorebook(self, wanted: str) -> bytes:
        """Lorebook V3 JSON in UTF-8, for an id or a name."""
        return json_bytes(self.books.document(wanted))

    def _import_card(self, card: Card) -> Imported:
        notes = list(card.notes)
        try:
            id = (here := self.cards.holding(card)) or self.cards.add(card)
        except LoadstoneError as error:
            if error.code != "bad_file":
                raise
            card = replace(card, picture=None)
            id = (here := self.cards.holding(card)) or self.cards.add(card)
            notes.append(f"{error} The character was imported without it.")
        if self.cards.has_namesake(id, card.name):
            notes.append(f"Another character is called {card.name}, so this one's id is {id}.")
        return Imported("character", id, card.name, tuple(map(readable, notes)), not here)
