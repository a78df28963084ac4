"""A character and a user's persona, as the rest of the app and its extensions see them."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Card:
    data: dict[str, Any]  # the `data` of a V3 card, unknown fields included
    picture: bytes | None = None

    @property
    def name(self) -> str:
        return self.text("name")

    @property
    def preset(self) -> str | None:
        """The one that it prefers."""
        return (self.data.get("extensions", {}).get("loadstone") or {}).get("preset")

    def text(self, name: str) -> str:
        return str(self.data.get(name) or "")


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
