"""The characters, personas and lorebooks in a data folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from modules.characters.card import Card, Cast


@dataclass(frozen=True)
class Imported:
    kind: str  # character, lorebook or persona
    id: str
    name: str
    notes: tuple[str, ...] = ()


class Gallery:
    def __init__(
        self,
        data: Path,
        read_card: Callable[[bytes, str], Card | None],
        offered: Callable[[], Iterable[tuple[str, Card]]],
    ) -> None:
        self._data, self._read_card, self._offered = data, read_card, offered

    def characters(self) -> dict[str, str]:
        """Names, by id."""
        return {}

    def personas(self) -> dict[str, str]:
        return {}

    def find_character(self, wanted: str) -> str:
        """The id for an id or a name."""
        return wanted

    def cast(self, character: str | None, persona: str | None) -> Cast:
        return Cast()

    def thumbnail(self, id: str) -> str | None:
        """A small data: URL."""
        return None

    def import_file(
        self, data: bytes, file_name: str, picture: bytes | None = None
    ) -> Imported | None:
        """None if it is no character, lorebook or persona. `picture` is one kept beside it."""
        return None

    def export_character(self, wanted: str) -> bytes:
        """Card V3 JSON in UTF-8, for an id or a name."""
        raise NotImplementedError

    def export_character_png(self, wanted: str) -> bytes:
        raise NotImplementedError

    def export_lorebook(self, wanted: str) -> bytes:
        """Lorebook V3 JSON in UTF-8, for an id or a name."""
        raise NotImplementedError
