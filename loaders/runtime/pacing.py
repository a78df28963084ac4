"""How much of a prompt to read in one forward, and when to give that forward up.

Large chunks are quickest, and cut a prompt in the same places every time. So they are used where
nobody waits, if the engine can give up halfway. Otherwise a chunk is what others can wait for.
"""

import math
import time
from collections.abc import Callable, Sequence

from loaders.protocol import Cancel, Request
from loaders.runtime.engine import Engine, Interruptible

Unread = Callable[[], Sequence[Request]]  # what has come in since the step began

PAUSE_SECONDS = 0.5
# Below this, llama.cpp's attention on a CPU is 2.5 times slower, so a longer wait is accepted
# where it holds up no reply.
EFFICIENT_CHUNK, EFFICIENT_SECONDS, INEFFICIENCY = 64, 2.0, 2
SMALLEST_CHUNK = 4
BRIEF_PROMPT = 256  # unread tokens, up to which a prompt goes before longer ones


class Pace:
    def __init__(self, engine: Engine, unread: Unread) -> None:
        self._limit, self._unread = engine.info.batch_limit, unread
        self._can_give_up = can_give_up(engine)
        self._step_seconds = 0.0  # of a forward with no prompt in it
        self._token_seconds: float | None = None  # that each token of a prompt adds to that
        self._was_efficient = False  # the chunk that showed it
        self._wasted = 0.0  # seconds, in forwards that were given up since a reply last ran

    def next_chunk(
        self, replies: int, prompts: Sequence[int], is_ahead: bool
    ) -> tuple[int, Callable[[], bool] | None]:
        """Its most tokens, and what its forward should ask to learn that it is unwanted.

        `prompts` are the counts of their unread tokens.
        """
        if replies or not self._can_give_up:
            return self._bearable(is_patient=not (replies or is_ahead)), None
        if is_ahead:  # it is likely to be interrupted, and should lose little by that
            return self._bearable(is_patient=True), watch(self._unread, patience=0)
        holds_up_a_brief_one = len({size > BRIEF_PROMPT for size in prompts}) > 1
        if not holds_up_a_brief_one and self._wasted < PAUSE_SECONDS:
            return self._limit, watch(self._unread, PAUSE_SECONDS)
        return self._bearable(is_patient=True), watch(self._unread)

    def note(self, prompt_tokens: int, seconds: float) -> None:
        if not prompt_tokens:
            self._step_seconds, self._wasted = seconds, 0.0
        elif prompt_tokens >= SMALLEST_CHUNK:
            # Some loaders unpack their weights for each forward, whatever its size.
            self._token_seconds = max(seconds - self._step_seconds, seconds / 4) / prompt_tokens
            self._was_efficient = prompt_tokens >= EFFICIENT_CHUNK

    def note_waste(self, seconds: float) -> None:
        self._wasted += seconds

    def _bearable(self, is_patient: bool) -> int:
        """A power of two, so that it does not follow every change in the machine's speed."""
        if self._token_seconds is None:
            return min(EFFICIENT_CHUNK, self._limit)
        chunk = 1 << (self._limit - 1).bit_length()
        while chunk > SMALLEST_CHUNK:
            is_slow = is_patient and chunk <= EFFICIENT_CHUNK
            allowed = max(EFFICIENT_SECONDS if is_slow else PAUSE_SECONDS, 2 * self._step_seconds)
            dearer = INEFFICIENCY if self._was_efficient and chunk < EFFICIENT_CHUNK else 1
            if self._step_seconds + chunk * self._token_seconds * dearer <= allowed:
                break
            chunk //= 2
        return min(chunk, self._limit)


def can_give_up(engine: Engine) -> bool:
    """A cache that cannot be cut back could not be left as it was."""
    return isinstance(engine, Interruptible) and engine.info.can_rewind


def watch(unread: Unread, patience: float = math.inf) -> Callable[[], bool]:
    """True at a Stop. For another request, after `patience` seconds, or less if little is lost."""
    began, deadline = time.perf_counter(), math.inf

    def is_unwanted() -> bool:
        nonlocal deadline
        if not (requests := unread()):
            return False
        now = time.perf_counter()
        if patience < math.inf:
            deadline = min(deadline, now + min(patience, now - began))
        return now >= deadline or any(isinstance(each, Cancel) for each in requests)

    return is_unwanted
