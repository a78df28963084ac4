"""Character cards."""

from modules.characters import formats
from modules.extensions.hooks import Card, Turn, hook


@hook
def read_card(data: bytes, file_name: str) -> Card | None:
    return formats.read_card(data, file_name)


@hook
def greetings(turn: Turn) -> list[str] | None:
    return [turn.cast.character.text("first_mes")] if turn.cast.character else None
