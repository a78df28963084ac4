"""Decides what the engine runs next, so that many replies share it.

Each step gives every running reply one token, then reads one short chunk of prompts.
Replies share one context's worth of cache. When they outgrow it, the newest waits and is
later replayed from its tokens, so the oldest always finishes.
"""

import math
import time
from collections import deque

from loaders.runtime.engine import Engine, Logits, Run
from loaders.runtime.failures import as_failure
from loaders.runtime.job import Job
from loaders.runtime.slots import Slot, Slots

CHUNK_SECONDS = 0.5
# Below this, llama.cpp's attention on a CPU is 2.5 times slower, so a longer wait is accepted.
EFFICIENT_CHUNK = 64
EFFICIENT_CHUNK_SECONDS = 2.0
SMALLEST_CHUNK = 8
HEADROOM = 64  # tokens that each reply should be able to grow by before another joins
MOST_LOGITS = 2**24  # of prompts in one step, which is 64 MiB
# Writing a token takes about as long as reading this many, and few replies are longer than this.
READ_PER_WRITTEN, USUAL_REPLY = 4, 256


class Scheduler:
    def __init__(self, engine: Engine) -> None:
        self._info = engine.info
        self._slots = Slots(engine)
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Slot] = {}  # oldest first
        self._chunk, self._smallest_chunk = EFFICIENT_CHUNK, SMALLEST_CHUNK
        self._seconds_before_halving = math.inf

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, job: Job) -> None:
        self._waiting.append(job)

    def cancel(self, job: Job) -> None:
        if job in self._running:
            self._release(job)
        else:
            self._waiting.remove(job)
        job.finish("cancelled")

    def step(self) -> None:
        self._share_context()
        work = self._choose_work()
        batches = [work] if self._info.can_batch else [{job: run} for job, run in work.items()]
        for batch in filter(None, batches):
            self._run(batch)

    def _share_context(self) -> None:
        while sum(len(job.tokens) for job in self._running) > self._info.context:
            newest = next(reversed(self._running))
            self._release(newest)
            self._waiting.appendleft(newest)
        while (job := self._next_in_line()) and self._has_room_for(job):
            self._waiting.remove(job)
            self._running[job] = slot = self._slots.take(job.tokens, job.hooks, job.wanted_from)
            if job.cached_tokens is None:
                job.cached_tokens = len(slot.tokens)
                job.hooks.cache_used(job.cached_tokens)

    def _next_in_line(self) -> Job | None:
        return next((job for job in self._waiting if not self._awaits_cache(job)), None)

    def _awaits_cache(self, job: Job) -> bool:
        """Replies to one prompt take turns in one slot, unless reading it again is quicker."""
        if not (job.is_alternative and self._info.can_rewind):
            return False
        writing = READ_PER_WRITTEN * min(job.limit - len(job.tokens), USUAL_REPLY)
        is_worth_it = job.wanted_from > writing or not self._info.can_batch
        return is_worth_it and any(each.prompt_hash == job.prompt_hash for each in self._running)

    def _has_room_for(self, job: Job) -> bool:
        jobs = [*self._running, job]
        needed = sum(min(len(each.tokens) + HEADROOM, each.limit) for each in jobs)
        return len(jobs) <= self._info.slots and needed <= self._info.context

    def _choose_work(self) -> dict[Job, Run]:
        unread = {job: job.tokens[len(slot.tokens) :] for job, slot in self._running.items()}
        work = {
            job: Run(self._running[job].index, tokens, rows=1)
            for job, tokens in unread.items()
            if len(tokens) == 1
        }
        room = min(self._chunk, self._info.batch_limit - len(work))
        rows_left = max(1, MOST_LOGITS // self._info.vocabulary.size)
        for job, tokens in unread.items():
            if job not in work and room > 0 and rows_left > 0:
                slot = self._running[job]
                unwanted = job.wanted_from - len(slot.tokens)
                chunk = tokens[: min(room, unwanted + rows_left)]
                work[job] = Run(slot.index, chunk, rows=max(0, len(chunk) - unwanted))
                room, rows_left = room - len(chunk), rows_left - work[job].rows
        return work

    def _run(self, batch: dict[Job, Run]) -> None:
        began = time.perf_counter()
        try:
            results = self._slots.forward(list(batch.values()), next(iter(batch)).hooks)
        except Exception as error:
            for job in batch:
                self._fail(job, error)
            return
        self._tune_chunk(sum(len(run.tokens) for run in batch.values()), began)
        for job, rows in zip(batch, results, strict=True):
            if len(rows):
                self._advance(job, rows)

    def _advance(self, job: Job, rows: Logits) -> None:
        try:
            reason = job.advance(rows)
        except Exception as error:
            self._fail(job, error)
            return
        if reason:
            self._release(job)
            job.finish(reason)

    def _fail(self, job: Job, error: Exception) -> None:
        self._release(job, clear=True)  # nobody knows what its cache holds now
        job.emit(as_failure(error))

    def _release(self, job: Job, *, clear: bool = False) -> None:
        self._slots.release(self._running.pop(job), clear=clear)

    def _tune_chunk(self, tokens: int, began: float) -> None:
        """Halves or doubles, so that a prompt is usually cut in the same places every time."""
        if tokens < self._chunk:
            return
        seconds = time.perf_counter() - began
        before, self._seconds_before_halving = self._seconds_before_halving, math.inf
        doubled = min(self._info.batch_limit, self._chunk * 2)
        if seconds <= 1.5 * _allowed_seconds(self._chunk):
            if seconds < 0.6 * _allowed_seconds(self._chunk * 2):
                self._chunk = doubled
        elif seconds > 0.8 * before and doubled <= EFFICIENT_CHUNK:
            # It unpacks its weights for each forward, so smaller chunks would only be more of them.
            self._chunk = self._smallest_chunk = doubled
        elif self._chunk > self._smallest_chunk:
            self._chunk, self._seconds_before_halving = self._chunk // 2, seconds


def _allowed_seconds(chunk: int) -> float:
    return CHUNK_SECONDS if chunk > EFFICIENT_CHUNK else EFFICIENT_CHUNK_SECONDS
