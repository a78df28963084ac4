"""Chooses what to guess for a reply that has the engine to itself.

Every position is sampled as usual, and a guess only decides whether the next row is of any use. So
the odds, the random numbers and the hooks' calls are those of a reply without guesses.
"""

from loaders.runtime.job import Job
from loaders.runtime.speculation.costs import LENGTHS, ON_CPU, ON_GPU, Costs
from loaders.runtime.speculation.draft import DraftModel
from loaders.runtime.speculation.drafting import Drafting
from loaders.runtime.speculation.lookup import Lookup


class Speculator:
    def __init__(self, on_gpu: bool = False, draft: DraftModel | None = None) -> None:
        self._costs = Costs(ON_GPU if on_gpu else ON_CPU)
        self._draft = draft
        self._drafting = Drafting(draft, self._costs) if draft else None
        self._job: Job | None = None
        self._lookup = Lookup((), 0)
        self._is_drafted = False

    def guess(self, job: Job, most: int) -> list[int]:
        if job is not self._job:
            self._job, self._lookup = job, Lookup(job.tokens[:-1], job.limit)
            self._costs.begin_reply()
            if self._drafting:
                self._drafting.begin_reply()
        self._lookup.follow(job.tokens)
        most = min(most, LENGTHS[-1], job.limit - len(job.tokens) - 1)
        length = self._costs.best_length(self._lookup.odds(most))
        self._is_drafted = not length
        if self._drafting and self._is_drafted:
            return self._drafting.guess(job, most)
        return self._lookup.guess(length) if length else []

    def is_behind(self, job: Job) -> bool:
        """Whether a draft model has yet to read the job's tokens."""
        return bool(self._draft and self._draft.backlog(job.tokens))

    def catch_up(self, job: Job) -> None:
        """Reads a piece of them. While the user types, that costs no reply any time."""
        if self._draft:
            self._draft.guess(job.tokens, 1)

    def note_guesses(self, guessed: int, right: int, seconds: float) -> None:
        """Of the forward that followed `guess`."""
        self._costs.note(guessed, seconds)
        if self._drafting and self._is_drafted and guessed:
            self._drafting.settle(guessed, right, seconds)

    def note_work(self, seconds: float) -> None:
        """Of any forward."""
        if self._drafting:
            self._drafting.earn(seconds)
