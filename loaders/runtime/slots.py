"""Tracks what each of the engine's caches holds, so that a prompt's known start is not run again.

A slot's token list always equals its cache. All slots together hold at most the context.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from loaders.runtime.engine import Engine, Logits, Run


@dataclass
class Slot:
    index: int
    # Only ever compared for equality, so an image's hash could stand among them.
    tokens: list[int] = field(default_factory=list)
    prompt_length: int = 0
    busy: bool = False
    last_used: int = 0


class Slots:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._slots = [Slot(index) for index in range(engine.info.slots)]
        self._clock = itertools.count(1)

    def take(self, tokens: Sequence[int]) -> Slot:
        """An idle slot, rewound to the start that it shares with `tokens`."""
        idle = [slot for slot in self._slots if not slot.busy]
        shared = {slot.index: _shared_length(slot.tokens, tokens) for slot in idle}
        # A few tokens of a common system prompt are not worth another chat's whole history.
        worthwhile = [slot for slot in idle if 0 < slot.prompt_length <= 3 * shared[slot.index]]
        if worthwhile:
            slot = max(worthwhile, key=lambda slot: shared[slot.index])
        else:
            slot = min(idle, key=lambda slot: (bool(slot.tokens), slot.last_used))
        # The last token is always run again, for its logits.
        self._rewind(slot, min(shared[slot.index], len(tokens) - 1))
        slot.busy, slot.prompt_length = True, len(tokens)
        return slot

    def release(self, slot: Slot, *, clear: bool = False) -> None:
        slot.busy, slot.last_used = False, next(self._clock)
        if clear:
            self._rewind(slot, 0)

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        """Makes room by forgetting idle slots, oldest first, and runs."""
        excess = sum(len(each.tokens) for each in self._slots) - self._engine.info.context
        excess += sum(len(run.tokens) for run in runs)
        for slot in sorted(self._slots, key=lambda slot: slot.last_used):
            if excess > 0 and not slot.busy:
                excess -= len(slot.tokens)
                self._rewind(slot, 0)
        logits = self._engine.forward(runs)
        for run in runs:
            self._slots[run.slot].tokens += run.tokens
        return logits

    def _rewind(self, slot: Slot, length: int) -> None:
        del slot.tokens[self._engine.rewind(slot.index, length) :]


def _shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
