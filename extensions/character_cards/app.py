"""Character cards."""

from modules.extensions.hooks import Turn, hook


@hook
def greetings(turn: Turn) -> list[str] | None:
    return [turn.cast.character.text("first_mes")] if turn.cast.character else None
