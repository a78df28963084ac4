"""Tracks what each of the engine's caches holds, so that a prompt's known start is not run again.

A slot's token list always equals its cache. All slots together hold at most the context.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from loaders.hooks import CachedPrompt
from loaders.protocol import shared_length
from loaders.runtime.engine import Engine, Logits, Run
from loaders.runtime.extensions import RequestHooks


@dataclass
class Slot:
    index: int
    # Only ever compared for equality, so an image's hash could stand among them.
    tokens: list[int] = field(default_factory=list)
    prompt_length: int = 0
    pinned: int = 0  # its first tokens, which stay while anything else can give way
    busy: bool = False
    last_used: int = 0


class Slots:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._slots = [Slot(index) for index in range(engine.info.slots)]
        self._clock = itertools.count(1)

    def take(self, tokens: Sequence[int], hooks: RequestHooks, most: int, owner: str = "") -> Slot:
        """An idle slot, rewound to the start that it shares with `tokens`, or to `most` of it."""
        idle = [slot for slot in self._slots if not slot.busy]
        shared = {slot.index: shared_length(slot.tokens, tokens[: most + 1]) for slot in idle}
        if worthwhile := [slot for slot in idle if _is_worth_reusing(slot, shared[slot.index])]:
            slot = max(worthwhile, key=lambda slot: shared[slot.index])
        else:
            empty = [slot for slot in idle if not slot.tokens]
            slot = min(empty, key=lambda slot: slot.last_used) if empty else self._victim(hooks)
        self.rewind(slot, min(shared[slot.index], most))
        slot.busy, slot.prompt_length, slot.pinned = True, len(tokens), hooks.pinned
        return slot

    def release(self, slot: Slot, *, clear: bool = False) -> None:
        slot.busy, slot.last_used = False, next(self._clock)
        slot.pinned = min(slot.pinned, len(slot.tokens))  # it may have been stopped in the prompt
        if clear:
            self.rewind(slot, 0)

    def forward(self, runs: Sequence[Run], hooks: RequestHooks) -> list[Logits]:
        """Makes room by forgetting idle slots, and runs."""
        room = self._engine.info.context - sum(len(run.tokens) for run in runs)
        while sum(len(slot.tokens) for slot in self._slots) > room:
            slot = self._victim(hooks)
            self.rewind(slot, slot.pinned if len(slot.tokens) > slot.pinned else 0)
            slot.prompt_length = min(slot.prompt_length, len(slot.tokens))
        logits = self._engine.forward(runs)
        for run in runs:
            self._slots[run.slot].tokens += run.tokens
        return logits

    def _victim(self, hooks: RequestHooks) -> Slot:
        """An extension's choice, or else the oldest of those that lose the least of a pin."""
        used = [slot for slot in self._slots if slot.tokens and not slot.busy]
        used.sort(key=lambda slot: slot.last_used)
        chosen = hooks.choose_eviction([CachedPrompt(tuple(s.tokens), s.pinned) for s in used])
        if chosen is not None:
            return used[chosen]
        return min(used, key=lambda slot: (slot.pinned > 0, slot.pinned == len(slot.tokens)))

    def rewind(self, slot: Slot, length: int) -> None:
        del slot.tokens[self._engine.rewind(slot.index, length) :]
        slot.pinned = slot.pinned if slot.pinned <= len(slot.tokens) else 0


def _is_worth_reusing(slot: Slot, shared: int) -> bool:
    """A few tokens of a common system prompt are not worth another chat's whole history."""
    return shared >= slot.pinned and 0 < slot.prompt_length <= 3 * shared
