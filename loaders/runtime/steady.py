"""The scheduler of deterministic mode, whose logits depend on nothing but the tokens.

Kernels add up in an order that depends on a forward's size, and on where in the cache its tokens
lie. So replies take turns in one slot, a prompt is always cut at the same places, and a cache is
reused only as far as it was filled in that way.
"""

from collections import deque
from typing import cast

from loaders.protocol import shared_length
from loaders.runtime.engine import Engine, Interruptible, Logits, Run
from loaders.runtime.failures import as_failure
from loaders.runtime.job import Job
from loaders.runtime.pacing import Unread, can_give_up, watch

# Changing either changes answers. On a CPU, a larger block would make a chat's next turn slow.
CPU_BLOCK, GPU_BLOCK = 64, 256
STOPPED_CLOCK = "2026-01-01T12:00:00"  # for the templates that print the date


class SteadyScheduler:
    def __init__(self, engine: Engine, block: int, unread: Unread) -> None:
        self._unread = unread
        self._engine, self._block = engine, min(block, engine.info.batch_limit)
        self._jobs: deque[Job] = deque()  # the first is running
        self._reusable: list[int] = []  # the cache's start, which was read in whole blocks
        self._length = 0  # of the whole cache

    def add(self, job: Job) -> None:
        if job.is_ahead and not self._engine.info.can_rewind:
            job.finish("length")  # such a cache is never reused here
        else:
            self._jobs.append(job)

    def cancel(self, job: Job) -> None:
        self._jobs.remove(job)
        job.finish("cancelled")

    def step(self) -> None:
        if not self._jobs:
            return
        job = self._jobs[0]
        try:
            if job.cached_tokens is None:
                self._begin(job)
            reason = self._advance(job)
        except Exception as error:
            self._reusable.clear()  # nobody knows what the cache holds now
            self._jobs.popleft().emit(as_failure(error))
            return
        if reason:
            self._jobs.popleft().finish(reason)

    def _begin(self, job: Job) -> None:
        shared = min(shared_length(self._reusable, job.tokens), job.wanted_from)
        # A sliding window's cells move as it slides, so such a cache starts afresh.
        wanted = shared - shared % self._block if self._engine.info.can_rewind else 0
        self._length = self._engine.rewind(0, wanted)
        if self._length != wanted:
            self._length = self._engine.rewind(0, 0)
        del self._reusable[self._length :]
        job.cached_tokens = self._length
        job.hooks.cache_used(self._length)

    def _advance(self, job: Job) -> str | None:
        tokens = job.tokens[self._length : self._length + self._block]
        end = self._length + len(tokens)
        if (rows := self._forward(Run(0, tokens, max(0, end - job.wanted_from)))) is None:
            return None
        if len(tokens) == self._block and len(self._reusable) == self._length:
            self._reusable += tokens
        self._length = end
        return job.advance(rows) if len(rows) else None

    def _forward(self, run: Run) -> Logits | None:
        """None if a Stop came first."""
        if len(run.tokens) == 1 or not can_give_up(self._engine):
            return self._engine.forward([run])[0]
        results = cast(Interruptible, self._engine).forward_unless([run], watch(self._unread))
        return results[0] if results else None
