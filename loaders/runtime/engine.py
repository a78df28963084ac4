"""The seam below the generation loop: an engine only turns tokens into logits.

An engine keeps one cache per slot. Chunked, batched and rewound runs must match a fresh run;
`tests/engines/test_contract.py` holds every engine to that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Report = Callable[[str, float | None], None]  # a stage, and the share of it that is done


@dataclass(frozen=True)
class Vocabulary:
    """The special tokens and the chat template that came with a model."""

    template: str | None
    control_tokens: Mapping[str, int]  # by their text; never shown, never read from a message
    end_tokens: frozenset[int]
    bos_token: str = ""
    eos_token: str = ""
    adds_bos: bool = False
    size: int = 0  # a row of logits may be padded past it


@dataclass(frozen=True)
class EngineInfo:
    context: int  # tokens that all slots together can hold
    slots: int
    batch_limit: int  # tokens in one forward
    can_batch: bool  # several runs in one forward cost little more than one
    can_rewind: bool  # `rewind` keeps all that it is asked to
    vocabulary: Vocabulary
    cache_type: str
    minds_idle_slots: bool = False  # what they hold slows the others


@dataclass(frozen=True)
class Run:
    """Append `tokens` to a slot, and return the logits of the last `rows` of them."""

    slot: int
    tokens: Sequence[int]
    rows: int


class Engine(Protocol):
    info: EngineInfo

    def encode(self, text: str, *, controls: bool = True) -> list[int]:
        """Token ids, with no BOS added. Unless `controls`, a control token's text is plain text."""

    def token_bytes(self, token: int) -> bytes:
        """What a token spells, which may be part of a character."""

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        """One [rows, vocabulary] array per run, owned by the caller. A slot appears once."""

    def rewind(self, slot: int, length: int) -> int:
        """Cut a slot to at most `length` tokens, and return how many survived. 0 is safe."""


# What an engine may also do.


@runtime_checkable
class Interruptible(Protocol):
    def forward_unless(
        self, runs: Sequence[Run], is_unwanted: Callable[[], bool]
    ) -> list[Logits] | None:
        """`forward`, which asks as it goes. If it gives up, no slot has changed."""


@runtime_checkable
class Saving(Protocol):
    def save(self, slot: int) -> memoryview | None:
        """A copy of all of a slot's cache, or None if this model's cannot be copied."""

    def restore(self, slot: int, saved: memoryview, length: int) -> bool:
        """Replaces a slot's cache with a saved one of `length` tokens. Failing empties the slot."""
