"""Tracks what each of the engine's caches holds, so that a prompt's known start is not run again.

A slot's token list always equals its cache. All slots together hold at most the context.
What a slot is about to lose is first offered to the `PrefixStore`, which may later give it back.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

from loaders.hooks import CachedPrompt
from loaders.protocol import ForgetCaches, KeepCaches, Tending, WriteCaches, shared_length
from loaders.runtime.engine import Engine, Interruptible, Logits, Run
from loaders.runtime.extensions import RequestHooks
from loaders.runtime.prefix_store import SHORTEST, Copy, Need, PrefixStore

LONG_WAY = 0.25  # the share of a slot whose loss is worth a copy of it all
DISK_SECONDS = 0.05  # that a step with nothing else to do waits for a file


@dataclass
class Slot:
    index: int
    # Only ever compared for equality, so an image's hash could stand among them.
    tokens: list[int] = field(default_factory=list)
    prompt_length: int = 0
    pinned: int = 0  # its first tokens, which stay while anything else can give way
    busy: bool = False
    last_used: int = 0
    owner: str = ""  # the saved chat that took it last, and so has every token in it
    has_read_prompt: bool = False  # since it was taken
    is_spent: bool = False  # no copy is made of it: it is a remnant, or holds deleted text


class Slots:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._slots = [Slot(index) for index in range(engine.info.slots)]
        self._clock = itertools.count(1)
        self._store = PrefixStore(engine)

    def can_take(self, tokens: Sequence[int], most: int, owner: str = "") -> bool:
        """Not while its file is being read, nor while a restore would make a reply pause."""
        wanted, idle = tokens[:most], [slot for slot in self._slots if not slot.busy]
        at_hand = max((self._store.usable(slot.tokens, wanted) for slot in idle), default=0)
        patience = DISK_SECONDS if len(idle) == len(self._slots) else 0
        need = Need(wanted, owner, at_hand, self._room)
        return self._store.is_ready(need, patience, must_be_brief=self._is_replying)

    def take(self, tokens: Sequence[int], hooks: RequestHooks, most: int, owner: str = "") -> Slot:
        """An idle slot, with as much of the start of `tokens` as any cache has, up to `most`."""
        slot, wanted = self._choose(tokens[: most + 1], hooks), tokens[:most]
        kept = self._store.usable(slot.tokens, wanted)
        # One that is not worth cutting back may still lend a long start, through a copy.
        lender = max(self._slots, key=lambda each: self._store.usable(each.tokens, wanted))
        if not lender.busy and self._store.usable(lender.tokens, wanted) >= kept + SHORTEST:
            self._save(lender)
        copy = self._store.find(Need(wanted, owner, kept, self._room))
        is_cut = len(slot.tokens) - kept >= max(SHORTEST, LONG_WAY * len(slot.tokens))
        if is_cut or slot.owner not in ("", owner):
            self._save(slot)
        slot.busy, slot.prompt_length, slot.has_read_prompt = True, len(tokens), False
        if self._engine.info.minds_idle_slots and self._set_others_aside(slot) and kept:
            # Its cells lie beyond the gaps that they leave, and a restore moves them to the front.
            copy = copy or self._store.copy(slot.index, slot.tokens, slot.owner)
        if copy:
            self._restore(slot, copy, hooks)
        self.rewind(slot, shared_length(slot.tokens, wanted))
        slot.pinned, slot.owner, slot.is_spent = hooks.pinned, owner, False
        return slot

    def holds(self, tokens: Sequence[int]) -> bool:
        """Whether a slot starts with all of them, and would be taken for a prompt that does."""
        worthwhile = (slot for slot in self._slots if _is_worth_reusing(slot, len(tokens)))
        return any(shared_length(slot.tokens, tokens) == len(tokens) for slot in worthwhile)

    def release(self, slot: Slot, *, clear: bool = False) -> None:
        slot.busy, slot.last_used = False, next(self._clock)
        # It may have been stopped in the prompt.
        slot.prompt_length = min(slot.prompt_length, len(slot.tokens))
        slot.pinned = min(slot.pinned, len(slot.tokens))
        if clear:
            self.rewind(slot, 0)

    def forward(
        self,
        runs: Sequence[Run],
        hooks: RequestHooks,
        is_unwanted: Callable[[], bool] | None = None,
    ) -> list[Logits] | None:
        """Makes room among the idle slots, and runs. None if an `Interruptible` engine gave up."""
        self._make_room(sum(len(run.tokens) for run in runs), hooks)
        for run in () if self._engine.info.can_rewind else runs:
            slot = self._slots[run.slot]
            if 0 < slot.prompt_length - len(slot.tokens) <= len(run.tokens):
                self._save(slot, is_checkpoint=True)  # there is no coming back for another reply
        if not is_unwanted:
            logits = self._engine.forward(runs)
        elif (given := cast(Interruptible, self._engine).forward_unless(runs, is_unwanted)) is None:
            return None
        else:
            logits = given
        for run in runs:
            (slot := self._slots[run.slot]).tokens += run.tokens
            slot.has_read_prompt = len(slot.tokens) >= slot.prompt_length
        return logits

    def tend(self, request: Tending) -> None:
        """Between two forwards, when even a busy slot's cache is whole."""
        match request:
            case KeepCaches():
                self._store.agree(request)
            case WriteCaches():
                for owner in request.owners:
                    self._write(owner, request)
                if request.is_last:
                    self._store.finish_writing()
            case ForgetCaches(owner, spares_slot):
                self._store.forget(owner)
                for slot in (each for each in self._slots if each.owner == owner):
                    slot.is_spent = True
                    if not (slot.busy or spares_slot):
                        self.rewind(slot, 0)

    @property
    def _room(self) -> int:
        return self._engine.info.context - sum(len(s.tokens) for s in self._slots if s.busy)

    @property
    def _is_replying(self) -> bool:
        return any(slot.busy and slot.has_read_prompt for slot in self._slots)

    def _would_pause(self, slot: Slot) -> bool:
        """Whether a copy of it would keep a reply waiting."""
        return self._is_replying and not self._store.is_brief(slot.tokens)

    def _choose(self, tokens: Sequence[int], hooks: RequestHooks) -> Slot:
        idle = [slot for slot in self._slots if not slot.busy]
        shared = {slot.index: shared_length(slot.tokens, tokens) for slot in idle}
        if worthwhile := [slot for slot in idle if _is_worth_reusing(slot, shared[slot.index])]:
            return max(worthwhile, key=lambda slot: shared[slot.index])
        empty = [slot for slot in idle if not slot.tokens]
        return min(empty, key=lambda slot: slot.last_used) if empty else self._victim(hooks)

    def _write(self, owner: str, request: WriteCaches) -> None:
        owned = (s for s in self._slots if s.owner == owner and s.tokens and not s.is_spent)
        slot = max(owned, key=lambda slot: (slot.busy, slot.last_used), default=None)
        is_settled = request.is_settled or request.is_last
        if not slot:
            self._store.write(owner, None, [], is_settled=is_settled)
        elif request.is_last or not self._would_pause(slot):
            self._store.write(owner, slot.index, slot.tokens, is_settled=is_settled)

    def _save(self, slot: Slot, *, is_checkpoint: bool = False) -> None:
        if not (slot.is_spent or self._would_pause(slot)):
            about = slot.index, slot.tokens, slot.owner
            self._store.save(*about, is_pinned=slot.pinned > 0, is_checkpoint=is_checkpoint)

    def _set_others_aside(self, taken: Slot) -> bool:
        """For a lone reply, empties each slot that the store has a copy of. Says if it did any."""
        others = [slot for slot in self._slots if slot.tokens and slot is not taken]
        if any(slot.busy for slot in others):
            return False
        for slot in sorted(others, key=lambda slot: slot.last_used):
            self._save(slot)
        copied = [slot for slot in others if self._store.holds(slot.tokens, slot.owner)]
        for slot in copied:
            self.rewind(slot, 0)
        return bool(copied)

    def _restore(self, slot: Slot, copy: Copy, hooks: RequestHooks) -> None:
        self.rewind(slot, 0)
        self._make_room(len(copy.tokens), hooks)
        if self._store.restore(slot.index, copy):
            slot.tokens += copy.tokens

    def _make_room(self, needed: int, hooks: RequestHooks) -> None:
        while sum(len(slot.tokens) for slot in self._slots) + needed > self._engine.info.context:
            self._save(slot := self._victim(hooks))
            self.rewind(slot, slot.pinned if len(slot.tokens) > slot.pinned else 0)
            slot.prompt_length, slot.is_spent = min(slot.prompt_length, len(slot.tokens)), True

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
