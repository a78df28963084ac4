"""One reply's receipt. docs/reference/formats.md has its JSON, which lasts for ever."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from loaders.protocol import Delta, Done, Event, Generate, ToolCall

# Sections by name: model, loader, plan, hardware and loadstone for a loaded model, and for a
# request to it also template, preset, sampling and extensions. Many replies share one.
Making = dict[str, Any]


@dataclass(frozen=True)
class Written:
    """A reply as the model wrote it, before any extension changed it."""

    text: str = ""
    reasoning: str = ""
    calls: tuple[tuple[str, str], ...] = ()  # names and arguments; their ids are not the model's
    tokens: tuple[int, ...] = ()  # a server does not give them

    @classmethod
    def of(cls, events: Sequence[Event]) -> "Written":
        deltas = [each for each in events if isinstance(each, Delta)]
        return cls(
            "".join(delta.text for delta in deltas),
            "".join(delta.reasoning for delta in deltas),
            tuple((each.name, each.arguments) for each in events if isinstance(each, ToolCall)),
            next((each.tokens for each in events if isinstance(each, Done)), ()),
        )

    @property
    def whole(self) -> str:
        """All of its parts as one text."""
        calls = (f"{name}({arguments})" for name, arguments in self.calls)
        return "\n\n".join(filter(None, (self.reasoning, self.text, *calls)))

    @property
    def sha256(self) -> str:
        return sha256(json.dumps([self.text, self.reasoning, self.calls]))


@dataclass(frozen=True)
class Texts:
    """What a replay needs. Only some receipts keep it."""

    request: Generate  # as the model got it, but without its extensions
    written: Written


@dataclass(frozen=True)
class Receipt:
    id: str
    time: float
    source: str  # chat, notebook, api, run or batch
    making: Making
    seed: int
    prompt_sha256: str
    reply_sha256: str
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    texts: Texts | None = None
    is_imported: bool = False  # from a backup, so what it names may be a stranger's choice

    @property
    def was_stopped(self) -> bool:
        return self.finish_reason == "cancelled"

    def as_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("making", "texts")}
        return own | {"keeps_prompt": bool(self.texts)} | self.making


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
