"""Runs a comparison. The sides load one after the other, so that a model need fit only once."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.chat.ask import Ask
from modules.chat.replies import Replies
from modules.evaluation.compare import reading
from modules.evaluation.compare.answering import Answers, answer_all
from modules.evaluation.compare.comparison import Comparison, Described
from modules.evaluation.compare.exchanges import exchange
from modules.evaluation.compare.figures import agreement, surprise
from modules.evaluation.compare.history import History
from modules.evaluation.compare.prompts import Prompts
from modules.evaluation.compare.reading import Guess, Passage, Probe
from modules.evaluation.compare.sides import LETTERS, Side
from modules.evaluation.compare.verdict import judge
from modules.evaluation.perplexity import WINDOW, Text
from modules.evaluation.runner import Task, fresh_worker
from modules.progress import Report
from modules.receipts.making import differences
from modules.serving.loaded import Loaded


@dataclass(frozen=True)
class Material:
    """What both sides are given."""

    prompts: Prompts = field(default_factory=Prompts.default)
    text: Text = field(default_factory=Text.default)
    ask: Ask = field(default_factory=lambda: Ask("run", ()))

    @property
    def is_usual(self) -> bool:
        return self == Material()


@dataclass
class Outcome:
    """What is left of a side once it has been unloaded."""

    loaded: Loaded
    answers: Answers
    text: list[Passage] = field(default_factory=list)  # in its own tokens, if it can read
    read: list[Passage] = field(default_factory=list)
    guesses: list[Guess] | None = None

    def described(self) -> Described:
        loaded, answers = self.loaded, self.answers
        text = surprise(self.guesses) if self.guesses else None
        return Described(
            loaded.model.name, loaded.plan.summary, answers.making, text, answers.warnings
        )


@dataclass(frozen=True)
class Comparer:
    replies: Replies
    history: History
    scratch: Path

    def run(self, first: Side, second: Side, material: Material, task: Task) -> Comparison:
        """The result is saved in the history."""
        self.replies.check(material.ask)
        manager = self.replies.manager
        about = manager.launcher.advisor, manager.hardware_for_next_load()
        (first, plan), (second, other_plan) = first.planned(*about), second.planned(*about)
        context, probe, is_shared = min(plan.ctx_size, other_plan.ctx_size), None, None
        with reading.scratch_folder(self.scratch, task.report) as folder:
            with self._side("A", first, material, context, task) as (a, report):
                if a.text:
                    backend = a.loaded.backend
                    a.read = [*a.text, *reading.of_replies(a.answers.each, context)]
                    if size := backend.capabilities.vocabulary_size:
                        a.read = reading.to_keep(a.read, size, folder)
                    probe = Probe.of(backend, a.read)
                    a.guesses = reading.read(backend, a.read, report)
            with self._side("B", second, material, context, task) as (b, report):
                if b.text:
                    backend = b.loaded.backend
                    is_shared = probe.fits(backend) if probe else None
                    b.read = reading.to_weigh(a.read, backend) if is_shared else b.text
                    b.guesses = reading.read(backend, b.read, report)
        comparison = _compared(a, b, material, is_shared)
        comparison = replace(comparison, verdict=judge(comparison))
        self.history.save(comparison)
        return comparison

    @contextmanager
    def _side(
        self, letter: str, side: Side, material: Material, context: int, task: Task
    ) -> Iterator[tuple[Outcome, Report]]:
        """It has answered the prompts, and stays loaded during the block."""

        def report(progress: Progress) -> None:
            task.report(replace(progress, stage=f"Side {letter}: {progress.stage}"))

        try:
            with fresh_worker(self.replies.manager, side.model, side.options, task, report) as it:
                answers = answer_all(self.replies, it, material.ask, material.prompts, report)
                outcome = Outcome(it, answers)
                if reading.can_read(it.backend):
                    outcome.text = reading.of_text(it.backend, material.text, min(WINDOW, context))
                yield outcome, report
        except LoadstoneError as error:
            task.check()
            raise LoadstoneError(f"Side {letter} failed. {error}", error.code) from error


def _compared(a: Outcome, b: Outcome, material: Material, is_shared: bool | None) -> Comparison:
    asked = zip(material.prompts.conversations, a.answers.each, b.answers.each, strict=True)
    comparison = Comparison(
        id=secrets.token_hex(4),
        time=round(time.time(), 3),
        sides=(a.described(), b.described()),
        differences=tuple(differences(a.answers.making, b.answers.making)),
        prompts=material.prompts.name,
        text=material.text.name,
        text_sha256=material.text.sha256,
        seed=a.answers.sampling.seed or 0,
        same_vocabulary=is_shared,
        same_text_tokens=a.text == b.text if a.text and b.text else None,
        agreement=agreement(a.guesses, b.guesses)
        if is_shared and a.guesses and b.guesses
        else None,
        exchanges=tuple(exchange(*each, same_vocabulary=bool(is_shared)) for each in asked),
        limits=(),
    )
    return replace(comparison, limits=tuple(_limits(comparison)))


def _limits(comparison: Comparison) -> Iterator[str]:
    found = comparison.agreement
    for letter, side in zip(LETTERS, comparison.sides, strict=True):
        if not side.text:
            yield (
                f"{letter}'s server gives no odds for a given text, so there is no top-token "
                "agreement or KL divergence, and it has no perplexity."
            )
        if not side.making["plan"]["deterministic"]:
            yield f"{letter} is not deterministic, so it may differ a little even from itself."
    if comparison.same_vocabulary is False:
        yield (
            "With different vocabularies there is no top-token agreement or KL divergence, and "
            "perplexities cannot be compared. Bits per byte can."
        )
    if found and not found.kl_places:
        yield "A server gives only its likeliest tokens' odds, so there is no KL divergence."
    elif found and found.kl_places < found.places:
        yield (
            f"To spare the disk, KL divergence was taken at {found.kl_places:,} evenly spaced "
            f"places of {found.places:,}."
        )
    if any(each.same_prompt is None for each in comparison.exchanges):
        yield "A server does not show its rendered prompt, so that was not compared."
