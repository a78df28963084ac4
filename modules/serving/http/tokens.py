"""Asks a server about tokens, and estimates where it cannot be asked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.server_dialect import Fields, Route, ServerDialect
from modules.serving.http.refusals import UNSUPPORTED, odd_answer
from modules.serving.http.replica import Replica

LETTERS_PER_TOKEN = 4
TURN_OVERHEAD = 5  # about what a template wraps around a message, in tokens
ASK_SECONDS = 60


def estimate(text: str) -> int:
    """Outside ASCII, a character tends to be a token."""
    plain = len(text.encode("ascii", "ignore"))
    return math.ceil(plain / LETTERS_PER_TOKEN) + len(text) - plain


def count_in(counts: Any, name: str) -> int | None:
    """From a `usage`, if it has one that can be believed."""
    value = counts.get(name) if isinstance(counts, dict) else None
    return int(str(value)) if re.fullmatch(r"\d{1,9}", str(value)) else None


@dataclass(frozen=True)
class Tokens:
    replica: Replica
    model: str
    dialect: ServerDialect

    async def of(self, text: str, *, with_bos: bool = False) -> list[int]:
        fields = self.dialect.with_bos if with_bos else {}
        match await self._ask(self.dialect.tokenise, text, fields):
            case [*ids] if all(isinstance(each, int) for each in ids):
                return ids
        raise odd_answer(self.replica.host)

    async def spell(self, tokens: Sequence[int]) -> str:
        if not isinstance(text := await self._ask(self.dialect.spell, list(tokens), {}), str):
            raise odd_answer(self.replica.host)
        return text

    async def render(self, chat: Fields) -> str | list[int]:
        """The prompt's text or its ids, whichever the server gives."""
        prompt = await self._ask(self.dialect.render, chat["messages"], chat)
        if not isinstance(prompt, str | list):
            raise odd_answer(self.replica.host)
        return prompt

    async def _ask(self, route: Route | None, value: Any, fields: Fields) -> Any:
        if not route:
            message = f"This model runs on {self.dialect.name}, which does not show its tokens."
            raise LoadstoneError(message, UNSUPPORTED)
        body = {"model": self.model, route.asks: value, **route.fixed, **fields}
        answer = await self.replica.ask(route.path, body, ASK_SECONDS)
        return answer.get(route.answers) if isinstance(answer, dict) else None
