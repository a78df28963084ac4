"""What one reply is about: the card, the user and the chat so far."""

import itertools
import random
import time
from collections.abc import Sequence
from typing import Any

from modules.extensions.hooks import LoadstoneError, Message, Turn

from . import values

MAX_SECONDS = 10  # of this thread's own work, so that waiting for the model does not count


class Scene:
    def __init__(self, turn: Turn, messages: Sequence[Message] = ()) -> None:
        self.turn = turn
        # Kept from hook to hook. Another extension can replace a card's field for one reply here.
        self.notes: dict[str, Any] = turn.state.setdefault("character_cards", {})
        self.card = {**turn.cast.character.data, **self.notes} if turn.cast.character else {}
        self.char = self.field("nickname") or self.field("name") or "Assistant"
        self.has_next_turn = turn.source not in ("run", "batch")
        self.user = turn.cast.persona.name
        self.opening = [*itertools.takewhile(lambda each: each.role == "system", messages)]
        self.chat = [message for message in messages if message.role != "system"]
        seed = turn.sampling.seed  # a greeting on the page has none
        self.dice = random.Random(None if seed in (None, -1) else f"{seed} {len(self.chat)}")
        # A chat that comes through the API has no id, but always begins the same way.
        first = next((each.content for each in self.chat if each.role == "user"), "")
        self._identity = turn.chat_id or first[:200]
        self._deadline = time.thread_time() + MAX_SECONDS

    def check_time(self) -> None:
        """The work grows with entries, keys and messages at once, so no count can bound it."""
        if time.thread_time() > self._deadline:
            raise LoadstoneError(
                f"Choosing the lore took more than {MAX_SECONDS} seconds. "
                "Use fewer lorebooks, or let their entries scan fewer messages."
            )

    def field(self, name: str) -> str:
        return values.text(self.card.get(name))

    @property
    def greetings(self) -> list[str]:
        """The first may be empty: lore knows the others by their numbers."""
        return [self.field("first_mes"), *values.texts(self.card.get("alternate_greetings"))]

    def last(self, *roles: str) -> str:
        return next((each.content for each in reversed(self.chat) if each.role in roles), "")

    def lasting_dice(self, *subject: object) -> random.Random:
        """They fall the same way for `subject` in every reply of this chat."""
        return random.Random(ascii((self._identity, *subject)))
