"""What a trial times: one more turn of a chat that is under way, sized to the machine."""

import random
from dataclasses import dataclass
from typing import cast

from loaders.errors import LoadstoneError
from loaders.protocol import Done
from modules.evaluation.table.timing import shuffled_prompt, timed_request
from modules.evaluation.tuning.judging import Speed
from modules.serving.backend import Backend

BLOCK = 64  # tokens; kernels are slower for a part of one
SHORTEST_CONTEXT = 4 * BLOCK
DEEPEST, DEPTH_SECONDS = 2048, 12.0
# A GPU with weights in RAM reads slowly, and yet gains much from a large batch.
MOST_READ, READ_SECONDS, GPU_READ_SECONDS = 2048, 0.5, 8.0
FEWEST_WRITTEN, MOST_WRITTEN, WRITE_SECONDS = 8, 64, 0.4


@dataclass(frozen=True)
class Workload:
    chat: tuple[int, ...]  # that is in the cache
    turn: tuple[int, ...]
    written: int

    @staticmethod
    def sized_for(backend: Backend, *, on_gpu: bool) -> "Workload":
        """It leaves the chat in that backend's cache. On average, a chat fills half its context."""
        context = backend.capabilities.context
        room = context - MOST_WRITTEN
        tokens = shuffled_prompt(backend, DEEPEST + MOST_READ)
        _time(backend, tokens[-2:], 2)  # a first request maps the weights and builds kernels
        depth = _blocks(_time(backend, tokens[:BLOCK], 2).reading * DEPTH_SECONDS, 2 * BLOCK)
        chat = tokens[: min(depth, DEEPEST, context // 2)]
        speed = _time(backend, chat, FEWEST_WRITTEN)
        seconds = GPU_READ_SECONDS if on_gpu else READ_SECONDS
        read = min(_blocks(speed.reading * seconds, BLOCK), MOST_READ, room - len(chat))
        written = min(max(round(speed.writing * WRITE_SECONDS), FEWEST_WRITTEN), MOST_WRITTEN)
        return Workload(chat, tokens[-read:], written)

    @property
    def method(self) -> str:
        return (
            f"Each round read {len(self.turn):,} tokens and wrote {self.written}, "
            f"after {len(self.chat):,} tokens of context."
        )

    def prepare(self, backend: Backend) -> None:
        _time(backend, self.chat, 2)

    def time(self, backend: Backend, number: int) -> Speed:
        """Each number has a turn of its own, so that no cache holds it."""
        turn = random.Random(number).sample(self.turn, len(self.turn))
        return _time(backend, (*self.chat, *turn), self.written)


def _blocks(tokens: float, least: int) -> int:
    return max(least, round(tokens / BLOCK) * BLOCK)


def _time(backend: Backend, prompt: tuple[int, ...], length: int) -> Speed:
    *_, last = backend.generate(timed_request(prompt, length))
    done = cast(Done, last)
    if done.completion_tokens != length or not (
        done.tokens_per_second and done.first_token_seconds
    ):
        message = f"It could not be timed: it wrote {done.completion_tokens} tokens of {length}."
        raise LoadstoneError(message)
    read = done.prompt_tokens - done.cached_tokens
    return Speed(read / done.first_token_seconds, done.tokens_per_second)
