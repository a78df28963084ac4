"""One reply's receipt. docs/reproducibility.md has its JSON, which lasts for ever."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

from loaders.protocol import Generate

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

    def as_json(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name not in ("making", "texts")}
        return own | {"keeps_prompt": bool(self.texts)} | self.making


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
