"""One side's replies to the prompts, with what it thought likely at each token."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loaders.errors import LoadstoneError
from loaders.protocol import (
    Delta,
    Done,
    Fault,
    Generate,
    Odds,
    Progress,
    Render,
    Rendered,
    shared_length,
)
from loaders.sampling import Sampling
from modules.chat.ask import Ask, Settled
from modules.chat.replies import Replies
from modules.evaluation.compare.prompts import Prompts
from modules.progress import Report
from modules.receipts.making import describe_request
from modules.receipts.receipt import Making, Written
from modules.serving.backend import Backend
from modules.serving.loaded import Loaded

RIVALS = 5
USUAL_SEED, USUAL_LIMIT = 1, 256


@dataclass(frozen=True)
class Answer:
    prompt: Rendered | None  # None if its server does not show that
    written: Written
    odds: tuple[Odds, ...]  # for each token; a server may give none
    done: Done


@dataclass(frozen=True)
class Answers:
    each: tuple[Answer, ...]
    making: Making
    sampling: Sampling
    warnings: tuple[str, ...]


def answer_all(
    replies: Replies, loaded: Loaded, ask: Ask, prompts: Prompts, report: Report
) -> Answers:
    """The texts are the model's own: no extension changes them afterwards."""
    ask = replace(ask, settled=_settled(replies, ask, loaded))
    answers, warnings, count = [], list(loaded.warnings), len(prompts.conversations)
    for done, messages in enumerate(prompts.conversations):
        report(Progress("Answering", done / count, f"prompt {done + 1} of {count}"))
        prepared = replies.prepare(replace(ask, messages=messages), loaded)
        try:
            answers.append(_answer(loaded.backend, prepared.request, warnings))
        except LoadstoneError as error:
            raise LoadstoneError(f"Prompt {done + 1}: {error}", error.code) from error
        warnings += prepared.hooks.warnings
    template, request = loaded.backend.capabilities.template_sha256, prepared.request
    making = replies.ledger.with_hashes(replies.ledger.describe(loaded))
    making |= describe_request(request, template, prepared.preset, prepared.hooks.active)
    return Answers(tuple(answers), making, request.sampling, tuple(dict.fromkeys(warnings)))


def parting_odds(pair: Sequence[Answer], token: int | None) -> list[tuple[Odds, ...]]:
    """Each side's likeliest tokens where two replies part. With no `token`, bytes show where."""
    spelt = [[odds.spelling for odds in each.odds] for each in pair]
    byte = shared_length(*map("".join, spelt))
    if token is None and not all(spelt):
        return [(), ()]
    ends = ([*itertools.accumulate(map(len, each))] for each in spelt)
    places = [bisect.bisect_right(each, byte) if token is None else token for each in ends]
    return [
        each.odds[place].rivals if place < len(each.odds) else ()
        for each, place in zip(pair, places, strict=True)
    ]


def _settled(replies: Replies, ask: Ask, loaded: Loaded) -> Settled:
    """With one seed for both sides, and greedy unless a preset or a temperature is asked for."""
    settled = replies.settle(ask, loaded.model)
    sampling = settled.sampling
    is_sampled = ask.setup.preset or ask.values.get("temperature") is not None
    sampling = replace(
        sampling,
        seed=USUAL_SEED if sampling.seed is None or sampling.seed < 0 else sampling.seed,
        max_tokens=sampling.max_tokens or USUAL_LIMIT,
        temperature=sampling.temperature if is_sampled else 0.0,
    )
    return replace(settled, sampling=sampling)


def _answer(backend: Backend, request: Generate, warnings: list[str]) -> Answer:
    is_server = not backend.capabilities.vocabulary_size
    try:
        *events, done = backend.generate(replace(request, odds=RIVALS))
    except LoadstoneError:
        if not is_server:
            raise
        *events, done = backend.generate(request)  # some refuse to give odds
    assert isinstance(done, Done)
    warnings += [f"{e.extension} failed: {e.cause}" for e in events if isinstance(e, Fault)]
    warnings += done.warnings
    deltas = [each for each in events if isinstance(each, Delta)]
    text, reasoning = "".join(d.text for d in deltas), "".join(d.reasoning for d in deltas)
    prompt = None if "render" in backend.capabilities.lacks else backend.render(Render(request))
    odds = tuple(each for each in events if isinstance(each, Odds))
    return Answer(prompt, Written(text, reasoning, tokens=done.tokens), odds, done)
