"""Character cards with lorebooks. docs/reference/characters.md has the rules."""

from modules.characters import formats
from modules.extensions.hooks import Card, Contribution, Message, Settings, Turn, hook

from .layout import lay_out
from .macros import Macros
from .scene import Scene


@hook
def read_card(data: bytes, file_name: str) -> Card | None:
    return formats.read_card(data, file_name)


@hook
def greetings(turn: Turn) -> list[str] | None:
    scene = Scene(turn)
    macros = Macros(scene)
    return [text for text in map(macros.expand, scene.greetings) if text]


@hook
def change_history(messages: list[Message], turn: Turn) -> list[Message] | None:
    """Hands a request's own system text to a card that has a place for it."""
    if not turn.cast.character:
        return None
    scene = Scene(turn, messages)
    if not scene.opening or "{{original}}" not in scene.field("system_prompt").lower():
        return None
    scene.notes["original"] = "\n\n".join(message.content for message in scene.opening)
    return messages[len(scene.opening) :]


@hook
def contribute_prompt(
    messages: list[Message], turn: Turn, settings: Settings
) -> list[Contribution] | None:
    if turn.source != "chat" and not (turn.cast.character or turn.cast.names_persona):
        return None  # a program gets the prompt that it wrote, whatever the user's defaults are
    return lay_out(Scene(turn, messages), settings)
