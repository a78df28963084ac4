"""The characters, personas and lorebooks in a data folder."""

from collections.abc import Callable, Iterable
from pathlib import Path

from modules.characters.card import Card, Cast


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
