"""Decides what the engine runs next, so that many replies share it.

Each step gives every running reply one token, or a lone one all that can be guessed, and reads one
chunk of prompts. Replies share one context's worth of cache. When they outgrow it, the newest waits
and is later replayed from its tokens, so the oldest always finishes.
"""

import time
from collections import deque
from collections.abc import Callable

from loaders.runtime.engine import Engine, Logits, Run
from loaders.runtime.failures import as_failure
from loaders.runtime.job import Job
from loaders.runtime.pacing import BRIEF_PROMPT, Pace
from loaders.runtime.slots import Slot, Slots
from loaders.runtime.speculation.speculator import Speculator

OWN_FORWARD = 32  # tokens of prompts, from which they are read apart from the replies
HEADROOM = 64  # tokens that each reply should be able to grow by before another joins
MOST_LOGITS = 2**24  # of prompts in one step, which is 64 MiB
# Writing a token takes about as long as reading this many, and few replies are longer than this.
READ_PER_WRITTEN, USUAL_REPLY = 4, 256


class Scheduler:
    def __init__(
        self, engine: Engine, slots: Slots, pace: Pace, speculator: Speculator | None
    ) -> None:
        self._info, self._slots, self._pace = engine.info, slots, pace
        self._speculator = speculator if engine.info.can_rewind else None
        self._waiting: deque[Job] = deque()
        self._running: dict[Job, Slot] = {}  # oldest first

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
        unread = {job: job.tokens[len(slot.tokens) :] for job, slot in self._running.items()}
        replies = {
            job: Run(self._running[job].index, tokens, rows=1)
            for job, tokens in unread.items()
            if len(tokens) == 1
        }
        lone = next(iter(replies)) if len(unread) == len(replies) == 1 else None
        if self._speculator and lone and lone.written:
            self._speculate(self._speculator, lone)
            return
        prompts = {job: tokens for job, tokens in unread.items() if job not in replies}
        is_ahead = any(job.is_ahead for job in prompts)
        lengths = [*map(len, prompts.values())]
        size, is_unwanted = self._pace.next_chunk(len(replies), lengths, is_ahead)
        chunks = self._chunks(prompts, min(size, self._info.batch_limit - len(replies)))
        for batch in filter(None, self._batches(replies, chunks)):
            self._run(batch, is_unwanted)

    def _batches(self, replies: dict[Job, Run], chunks: dict[Job, Run]) -> list[dict[Job, Run]]:
        if not self._info.can_batch:
            return [{job: run} for job, run in (replies | chunks).items()]
        # In llama.cpp, each row of a forward goes over the caches of all the others. Replies come
        # last either way, or a pause could span two chunks.
        is_large = sum(len(run.tokens) for run in chunks.values()) >= OWN_FORWARD
        return [chunks, replies] if is_large else [replies | chunks]

    def _share_context(self) -> None:
        while sum(len(job.tokens) for job in self._running) > self._info.context:
            newest = next(reversed(self._running))
            self._release(newest)
            self._waiting.appendleft(newest)
        while (job := self._next_in_line()) and self._has_room_for(job):
            if job.is_ahead and self._slots.holds(job.tokens):
                self._end_reading(job)  # taking the slot would cut off what follows them there
                break
            if not self._slots.can_take(job.tokens, job.wanted_from, job.owner):
                break
            self._waiting.remove(job)
            slot = self._slots.take(job.tokens, job.hooks, job.wanted_from, job.owner)
            self._running[job] = slot
            if job.cached_tokens is None:
                job.cached_tokens = len(slot.tokens)
                job.hooks.cache_used(job.cached_tokens)

    def _end_reading(self, job: Job) -> None:
        """What the model has read ahead, its draft model reads too, a piece in each step."""
        if job.cached_tokens is None:
            job.cached_tokens = len(job.tokens)
        if self._speculator and self._speculator.is_behind(job):
            self._speculator.catch_up(job)
        else:
            self._waiting.remove(job)
            job.finish("length")

    def _next_in_line(self) -> Job | None:
        """What is read ahead waits until nothing else is left."""
        if all(job.is_ahead for job in self._waiting):
            return None if self._running else next(iter(self._waiting), None)
        asked = (job for job in self._waiting if not job.is_ahead)
        return next((job for job in asked if not self._awaits_cache(job)), None)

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

    def _chunks(self, prompts: dict[Job, list[int]], room: int) -> dict[Job, Run]:
        work, rows_left = {}, max(1, MOST_LOGITS // self._info.vocabulary.size)
        for job in sorted(prompts, key=lambda job: len(prompts[job]) > BRIEF_PROMPT):
            if room > 0 and rows_left > 0:
                slot = self._running[job]
                unwanted = job.wanted_from - len(slot.tokens)
                chunk = prompts[job][: min(room, unwanted + rows_left)]
                work[job] = Run(slot.index, chunk, rows=max(0, len(chunk) - unwanted))
                room, rows_left = room - len(chunk), rows_left - work[job].rows
        return work

    def _run(self, batch: dict[Job, Run], is_unwanted: Callable[[], bool] | None) -> None:
        results, seconds = self._forward(batch, is_unwanted)
        if results is None:
            self._pace.note_waste(seconds)
            return
        chunks = (len(run.tokens) for run in batch.values())
        self._pace.note(sum(size for size in chunks if size > 1), seconds)
        for job, rows in zip(batch, results, strict=True):
            if len(rows):
                self._advance(job, rows, [])

    def _speculate(self, speculator: Speculator, job: Job) -> None:
        guesses = speculator.guess(job, self._info.batch_limit - 1)
        run = Run(self._running[job].index, [job.tokens[-1], *guesses], rows=1 + len(guesses))
        results, seconds = self._forward({job: run})
        if results is not None:
            if not guesses:
                self._pace.note(0, seconds)
            before = job.accepted
            self._advance(job, results[0], guesses)
            speculator.note_guesses(len(guesses), job.accepted - before, seconds)

    def _forward(
        self, batch: dict[Job, Run], is_unwanted: Callable[[], bool] | None = None
    ) -> tuple[list[Logits] | None, float]:
        """The logits, unless it failed or gave up, and the seconds that it took."""
        began, results = time.perf_counter(), None
        try:
            results = self._slots.forward([*batch.values()], next(iter(batch)).hooks, is_unwanted)
        except Exception as error:
            for job in batch:
                self._fail(job, error)
        seconds = time.perf_counter() - began
        if self._speculator:
            self._speculator.note_work(seconds)
        return results, seconds

    def _advance(self, job: Job, rows: Logits, guesses: list[int]) -> None:
        try:
            if guesses:
                reason = job.check_guesses(rows, guesses)
                self._slots.rewind(self._running[job], len(job.tokens) - 1)
            else:
                reason = job.advance(rows)
        except Exception as error:
            self._fail(job, error)
            return
        if reason:
            self._release(job)
            if job.is_ahead and self._speculator and self._speculator.is_behind(job):
                self._waiting.append(job)
            else:
                job.finish(reason)

    def _fail(self, job: Job, error: Exception) -> None:
        self._release(job, clear=True)  # nobody knows what its cache holds now
        job.emit(as_failure(error))

    def _release(self, job: Job, *, clear: bool = False) -> None:
        self._slots.release(self._running.pop(job), clear=clear)
