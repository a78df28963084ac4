"""Holds copies of the caches that have left their slots: any in RAM, and saved chats' on disk.

It holds nothing until the app says how much it may, nor ever for an engine that is not `Saving`.
"""

import traceback
from collections.abc import Sequence
from concurrent.futures import wait
from dataclasses import dataclass

from loaders.protocol import KeepCaches, shared_length
from loaders.runtime.engine import Engine, Saving
from loaders.runtime.prefix_disk import PrefixDisk

SHORTEST = 128  # tokens. Fewer are soon read again.
MOST_COPIES = 64  # since every prompt is compared with each
LEAST_GAIN = 16  # tokens that a restore or a write must spare
RESTORED_PER_READ = 32  # restoring this many tokens takes no longer than reading one
# While a chat goes on, its file is written again once it lacks this share. So all those writes
# come to five times its last size, where one for each turn would come to hundreds.
STALE_SHARE = 0.2


@dataclass(eq=False)
class Copy:
    tokens: list[int]
    data: memoryview
    owner: str
    is_pinned: bool = False
    is_checkpoint: bool = False  # of a prompt's start, from a cache that cannot rewind


@dataclass(frozen=True)
class Need:
    wanted: Sequence[int]
    owner: str
    at_hand: int  # of the wanted tokens, in a slot
    room: int  # for a copy's tokens


class PrefixStore:
    def __init__(self, engine: Engine) -> None:
        self._saving = engine if isinstance(engine, Saving) else None
        self._can_rewind = engine.info.can_rewind
        self._terms = KeepCaches()
        self._copies: list[Copy] = []  # the one used last comes last
        self._disk = PrefixDisk()

    def agree(self, terms: KeepCaches) -> None:
        self._terms = self._disk.terms = terms
        self._shrink()

    def usable(self, held: Sequence[int], wanted: Sequence[int]) -> int:
        """How many of the `wanted` tokens a cache of `held` spares."""
        shared = shared_length(held, wanted)
        return shared if self._can_rewind or shared == len(held) else 0

    def copy(self, slot: int, tokens: list[int], owner: str) -> Copy | None:
        if not (self._saving and SHORTEST <= len(tokens) <= self._terms.most_tokens):
            return None
        try:
            data = self._saving.save(slot)
        except Exception:  # such as a lack of memory, which must not fail another's request
            traceback.print_exc()
            return None
        return None if data is None else Copy(list(tokens), data, owner)

    def save(
        self, slot: int, tokens: list[int], owner: str, *, is_pinned: bool, is_checkpoint: bool
    ) -> None:
        if not self._terms.ram_bytes:
            return
        if copy := next((c for c in self._copies if self._covers(c, tokens, owner)), None):
            self._copies.remove(copy)
        else:
            copy = self.copy(slot, tokens, owner)
        if not copy or copy.data.nbytes > self._terms.ram_bytes:
            return
        copy.is_pinned |= is_pinned
        copy.is_checkpoint |= is_checkpoint
        others = [each for each in self._copies if not self._covers(copy, each.tokens, each.owner)]
        self._copies = [*others, copy]
        self._shrink()

    def holds(self, tokens: list[int], owner: str) -> bool:
        return any(self._covers(copy, tokens, owner) for copy in self._copies)

    def is_ready(self, need: Need, patience: float, *, must_be_brief: bool) -> bool:
        """Whether what `find` would give is at hand. If it is on disk, that is read meanwhile."""
        best, filed = self._candidates(need)
        if filed and not wait([self._disk.fetch(need.owner, filed)], patience).done:
            return False
        return not must_be_brief or self.is_brief(filed or (best.tokens if best else []))

    def is_brief(self, tokens: Sequence[int]) -> bool:
        return len(tokens) <= self._terms.brief_tokens

    def find(self, need: Need) -> Copy | None:
        best, filed = self._candidates(need)
        data = self._disk.fetch(need.owner, filed).result() if filed else None
        self._disk.let_go()
        if data is not None:
            return Copy(filed, data, need.owner)
        if best:
            self._copies.remove(best)
            self._copies.append(best)
        return best

    def restore(self, slot: int, copy: Copy) -> bool:
        """A copy that fails is not tried again."""
        try:
            if self._saving and self._saving.restore(slot, copy.data, len(copy.tokens)):
                return True
        except Exception:
            traceback.print_exc()  # to the worker's log
        if copy in self._copies:
            self._copies.remove(copy)
        else:
            self._disk.delete(copy.owner)
        return False

    def write(self, owner: str, slot: int | None, tokens: list[int], *, is_settled: bool) -> None:
        """A chat's cache from its slot, or else from RAM, unless its file has nearly all of it.

        If a cache cannot rewind, only a checkpoint is sure to be a start of the next prompt.
        """
        copy = None
        if slot is None or not self._can_rewind:
            owned = (each for each in reversed(self._copies) if each.owner == owner)
            copy = next((each for each in owned if self._can_rewind or each.is_checkpoint), None)
        tokens = copy.tokens if copy else tokens
        if not (self._writes(owner) and tokens):
            return
        held = self._disk.tokens(owner)
        lacking = len(tokens) - self.usable(held, tokens)
        if lacking < max(LEAST_GAIN, 0 if is_settled else STALE_SHARE * len(tokens)):
            return
        if not copy and slot is not None:
            copy = self.copy(slot, tokens, owner)
        if copy:
            self._disk.write(owner, copy.tokens, copy.data)

    def finish_writing(self) -> None:
        self._disk.wait()

    def forget(self, owner: str) -> None:
        self._copies = [each for each in self._copies if each.owner != owner]
        if owner and self._terms.folder:
            self._disk.delete(owner)

    def _candidates(self, need: Need) -> tuple[Copy | None, list[int]]:
        """The copy that spares clearly the most, and the file's tokens if they spare more."""

        def worth(held: Sequence[int], rival: int) -> int:
            spared = self.usable(held, need.wanted) if len(held) <= need.room else 0
            return spared if spared - rival >= max(LEAST_GAIN, len(held) / RESTORED_PER_READ) else 0

        worths = {copy: worth(copy.tokens, need.at_hand) for copy in reversed(self._copies)}
        best = max(filter(worths.get, worths), key=worths.__getitem__, default=None)
        filed = self._disk.tokens(need.owner) if self._writes(need.owner) else []
        return best, filed if worth(filed, worths[best] if best else need.at_hand) else []

    def _writes(self, owner: str) -> bool:
        return bool(owner and self._saving and self._terms.disk_bytes)

    def _covers(self, copy: Copy, tokens: list[int], owner: str) -> bool:
        """A chat needs a copy of its own, which is all that may be written under its name."""
        return owner in ("", copy.owner) and self.usable(copy.tokens, tokens) == len(tokens)

    def _shrink(self) -> None:
        """The oldest go first, and pinned ones last."""
        for copy in sorted(self._copies, key=lambda each: each.is_pinned):
            size = sum(each.data.nbytes for each in self._copies)
            if size <= self._terms.ram_bytes and len(self._copies) <= MOST_COPIES:
                return
            self._copies.remove(copy)
