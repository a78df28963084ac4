"""A character and a user's persona, as the rest of the app and its extensions see them."""

import re
from dataclasses import dataclass, field
from typing import Any

from modules.characters.values import dig, readable


@dataclass(frozen=True)
class Card:
    data: dict[str, Any]  # the `data` of a V3 card, unknown fields included
    picture: bytes | None = None
    outer: dict[str, Any] = field(default_factory=dict)  # what its file held beside `data`
    notes: tuple[str, ...] = field(default=(), compare=False)  # for the user who imports it

    @property
    def name(self) -> str:
        """On one line, and with nothing that a terminal would obey."""
        return re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", self.text("name")).strip()

    @property
    def preset(self) -> str | None:
        """The one that it prefers."""
        name = dig(self.data, "extensions", "loadstone", "preset")
        return name if name and isinstance(name, str) else None

    def text(self, name: str) -> str:
        """A field of `data`, empty if it is absent. Lines end in \\n."""
        return readable(self.data.get(name))


@dataclass(frozen=True)
class Persona:
    name: str = "User"
    description: str = ""


@dataclass(frozen=True)
class Cast:
    """Who takes part in a chat, and the lore that applies to it."""

    character: Card | None = None
    persona: Persona = Persona()
    # Each is a V3 `character_book`. The character's own is among them.
    lorebooks: tuple[dict[str, Any], ...] = field(default=())
    names_persona: bool = False  # it was asked for, and is not merely the default
