"""Makes each side read the same tokens, and notes what it expected at each place."""

import math
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Odds, Progress, Weighing
from modules.evaluation.compare.answering import Answer
from modules.evaluation.perplexity import ONLY_READ, Text, windows
from modules.locks import locked
from modules.progress import Report
from modules.serving.backend import Backend

MOST_BYTES = 2 * 2**30  # on disk, of side A's odds
BYTES_PER_TOKEN = 2
PROBES, PROBES_SPARED = 64, 6


@dataclass(frozen=True)
class Passage:
    tokens: tuple[int, ...]
    first: int  # the first place that counts
    is_text: bool  # or else a reply, after its prompt
    weighing: Weighing | None = None

    @property
    def places(self) -> range:
        return range(self.first, len(self.tokens))


class Guess(NamedTuple):
    """What a side expected at one place."""

    is_text: bool
    logprob: float  # of the token that stands there
    size: int  # that token's, in bytes
    best: Odds
    divergence: float | None


@dataclass(frozen=True)
class Probe:
    """Some of a vocabulary's tokens and their text, by which the same one is known again."""

    spellings: dict[int, str]

    @classmethod
    def of(cls, backend: Backend, passages: Sequence[Passage]) -> "Probe":
        highest = max(max(each.tokens) for each in passages)
        tokens = (*range(0, highest, highest // PROBES + 1), highest)
        return cls({token: backend.spell([token]).strip() for token in tokens})

    def fits(self, backend: Backend) -> bool:
        """A few may differ: loaders spell control tokens and stray bytes in their own ways."""
        try:
            pairs = self.spellings.items()
            unlike = sum(backend.spell([token]).strip() != text for token, text in pairs)
        except LoadstoneError as error:
            if error.code != "invalid_request":  # it has no such token
                raise
            return False
        return unlike <= PROBES_SPARED


def can_read(backend: Backend) -> bool:
    return not {"prompt_odds", "tokenise", "spell"} & set(backend.capabilities.lacks)


def of_text(backend: Backend, text: Text, window: int) -> list[Passage]:
    return [Passage(tokens, first, True) for tokens, first in windows(backend, text, window)]


def of_replies(answers: Sequence[Answer], context: int) -> list[Passage]:
    """None of a server's, whose tokens are unknown."""
    whole = ((each.prompt.tokens, each.written.tokens) for each in answers if each.prompt)
    passages = (Passage((*asked, *said)[:context], len(asked), False) for asked, said in whole)
    return [each for each in passages if each.first and each.places]


@contextmanager
def scratch_folder(folder: Path, report: Report) -> Iterator[Path]:
    """It is always the same one, so that what a killed comparison left is cleared by the next."""
    waiting = Progress("Waiting for another comparison")
    with locked(folder.with_suffix(".lock"), lambda: report(waiting)):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def to_keep(passages: Sequence[Passage], size: int, folder: Path) -> list[Passage]:
    """Every place is weighed, or where that takes too much disk, evenly spaced ones."""
    room = min(MOST_BYTES, shutil.disk_usage(folder).free // 2) // (size * BYTES_PER_TOKEN)
    step = math.ceil(sum(len(each.places) for each in passages) / max(1, room))
    kept, before = [], 0
    for number, passage in enumerate(passages):
        places = tuple(passage.places[-before % step :: step])
        weighing = Weighing(str(folder.resolve() / str(number)), places, size, keeps=True)
        kept.append(replace(passage, weighing=weighing))
        before += len(passage.places)
    return kept


def to_weigh(passages: Sequence[Passage], backend: Backend) -> list[Passage]:
    """Side A's, as side B reads them."""
    can = backend.capabilities.vocabulary_size
    return [
        replace(each, weighing=replace(kept, keeps=False) if can and kept else None)
        for each in passages
        for kept in [each.weighing]
    ]


def read(backend: Backend, passages: Sequence[Passage], report: Report) -> list[Guess] | None:
    """None if a server turns out to give fewer odds than it should."""
    guesses: list[Guess] = []
    total = sum(len(each.places) for each in passages)
    for passage in passages:
        request = Generate(
            (),
            ONLY_READ,
            tokens=passage.tokens,
            odds=1,
            prompt_odds=True,
            weighing=passage.weighing,
        )
        told = (e for e in backend.generate(request) if isinstance(e, Odds) and e.in_prompt)
        for place, odds in enumerate(told):
            if place in passage.places and odds.logprob is not None and odds.rivals:
                about = odds.logprob, len(odds.spelling), odds.rivals[0], odds.divergence
                guesses.append(Guess(passage.is_text, *about))
                report(Progress("Reading", len(guesses) / total))
    return guesses if len(guesses) == total else None
