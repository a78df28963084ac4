"""Times one request: a prompt that no cache holds, then a reply of a fixed length."""

import itertools
import random
from dataclasses import dataclass
from typing import cast

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Done, Generate, Progress
from loaders.sampling import Sampling
from modules.evaluation.perplexity import Text
from modules.evaluation.table.table import GENERATED_TOKENS, PROMPT_TOKENS
from modules.progress import Report
from modules.serving.backend import Backend

WARM_UP_TOKENS = 4


@dataclass(frozen=True)
class Timing:
    prompt_tokens: int
    prompt_seconds: float
    generated_tokens: int
    generation_seconds: float


def time_reply(backend: Backend, report: Report) -> Timing:
    context = backend.capabilities.context
    length = min(GENERATED_TOKENS, context // 4)
    prompt = shuffled_prompt(backend, min(PROMPT_TOKENS, context - length))
    report(Progress(f"Reading {len(prompt):,} tokens", 0.0))
    # A first request maps the weights and builds kernels. It shares no start with the prompt.
    other = next(token for token in prompt if token != prompt[0])
    list(backend.generate(timed_request((other,) * WARM_UP_TOKENS, WARM_UP_TOKENS)))
    for count, event in enumerate(backend.generate(timed_request(prompt, length))):
        if isinstance(event, Delta):
            report(Progress(f"Generating {length} tokens", (1 + min(1, count / length)) / 2))
    done = cast(Done, event)
    if done.cached_tokens or done.completion_tokens != length or not done.tokens_per_second:
        raise LoadstoneError(
            f"It could not be timed: {done.cached_tokens} tokens of the prompt came from a cache, "
            f"and it wrote {done.completion_tokens} tokens of {length}."
        )
    seconds = (length - 1) / done.tokens_per_second  # the rate is of those after the first
    return Timing(len(prompt), round(done.first_token_seconds, 3), length, round(seconds, 3))


def shuffled_prompt(backend: Backend, length: int) -> tuple[int, ...]:
    """Shuffled, since a model that only has to copy a repeated text can be guessed ahead of."""
    tokens = list(
        itertools.islice(itertools.cycle(backend.tokenise(Text.default().content)), length)
    )
    random.Random(0).shuffle(tokens)
    return tuple(tokens)


def timed_request(tokens: tuple[int, ...], length: int) -> Generate:
    sampling = Sampling(temperature=1.0, top_k=40, seed=0, max_tokens=length, ban_eos_token=True)
    return Generate((), sampling, tokens=tokens)
