"""What an extension's worker.py may implement. It runs beside the model, on every local loader.

A hook takes only the arguments that it needs, and may return None to do nothing.
The hooks and `__all__` are only ever added to. docs/extensions.md is the guide.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.plugins import hook, hookspec, import_part
from loaders.protocol import Message
from loaders.sampling import Sampling

__all__ = [
    "CachedPrompt",
    "Codec",
    "LoadstoneError",
    "Logits",
    "Message",
    "Observer",
    "Processor",
    "Request",
    "Sampling",
    "Settings",
    "StopCondition",
    "Tokenizer",
    "hook",
    "import_part",
]

Logits = NDArray[np.float32]
Settings = Mapping[str, Any]  # the extension's own, and its samplers' as this request sets them
# `token_ids` is the prompt and the reply so far. The row may be changed in place.
Processor = Callable[[Sequence[int], Logits], Logits]
StopCondition = Callable[[Sequence[int], str], bool]  # token_ids, and the answer so far
# The token, the text that it added to the answer, and the model's own logits.
# A result that is not None must be JSON. It is saved with a chat's reply, for `draw_reply`.
Observer = Callable[[int, str, Logits], Any]


@dataclass(frozen=True)
class Request:
    messages: tuple[Message, ...]
    sampling: Sampling
    prompt_ids: tuple[int, ...]
    end_ids: frozenset[int]  # the tokens that end a reply
    random: np.random.Generator  # this extension's own, from the request's seed


class Tokenizer(Hashable, Protocol):
    """One object for as long as a model is loaded, so it can be the key of a cache."""

    def encode(self, text: str) -> list[int]:
        """With no special token added. One that the text spells is recognised."""

    def decode(self, token_ids: Sequence[int]) -> str: ...

    @property
    def pieces(self) -> Sequence[bytes]:
        """What each token spells, by id. It may be part of a character."""

    @property
    def control_ids(self) -> frozenset[int]:
        """The tokens that a reply never shows."""


@dataclass(frozen=True)
class CachedPrompt:
    """An idle cache: a prompt and its reply."""

    token_ids: tuple[int, ...]
    pinned: int  # how many of them are pinned


class Codec(Protocol):
    """Torch tensors of [batch, heads, tokens, numbers]. Only the last size may change."""

    def pack(self, states: Any) -> Any: ...

    def unpack(self, rows: Any, dtype: Any) -> Any: ...


class WorkerHooks:
    @hookspec
    def logits_processor(
        self, request: Request, tokenizer: Tokenizer, settings: Settings
    ) -> Processor | None:
        """Once per request. The result runs for each token, before every sampler."""

    @hookspec
    def samplers(
        self, request: Request, tokenizer: Tokenizer, settings: Settings
    ) -> Mapping[str, Processor] | None:
        """Once per request: the active ones, by name. `sampler_priority` places them."""

    @hookspec
    def stop_condition(
        self, request: Request, tokenizer: Tokenizer, settings: Settings
    ) -> StopCondition | None:
        """Once per request. The result is asked after each token."""

    @hookspec
    def token_observer(
        self, request: Request, tokenizer: Tokenizer, settings: Settings
    ) -> Observer | None:
        """Once per request. The result is told of each token."""

    @hookspec
    def pin_prefix(self, request: Request, tokenizer: Tokenizer, settings: Settings) -> int | None:
        """How many of the prompt's first tokens stay cached while anything else can give way."""

    @hookspec
    def choose_eviction(
        self, cached: Sequence[CachedPrompt], tokenizer: Tokenizer, settings: Settings
    ) -> int | None:
        """The index of the cache to give up. They come least recently used first."""

    @hookspec
    def cut_chat(
        self, messages: Sequence[Message], sizes: Sequence[int], budget: int, settings: Settings
    ) -> int | None:
        """For a chat whose `sizes` add up to more than `budget`: the first turn to keep."""

    @hookspec
    def cache_used(self, request: Request, cached_tokens: int, settings: Settings) -> None:
        """Once per request: how much of its prompt was found in the cache. 0 is a miss."""

    @hookspec
    def cache_codec(self, cache_type: str, settings: Settings) -> Codec | None:
        """At load, for one of the `cache_types` that extension.yaml declares."""
