"""Lets a draft model guess only for as long as it pays its way.

It must read the text before it can win anything, so each reply stakes a small share of the time
that it is expected to take. All replies together lose a smaller share still, of the time they took.
"""

import time

from loaders.runtime.job import Job
from loaders.runtime.speculation.costs import LENGTHS, Costs
from loaders.runtime.speculation.draft import DraftModel

STAKE, USUAL_REPLY = 0.025, 256
SHARE = 0.015
BRIEF_REPLY = 8  # tokens; a word or a label would be slowed most by a stake, and win nothing
FULLEST = 5.0  # seconds
FORGETTING = 0.95  # or one slow moment would keep it out for good


class Drafting:
    def __init__(self, draft: DraftModel, costs: Costs) -> None:
        self._draft, self._costs = draft, costs
        self._purse = self._won = 0.0  # seconds, over all replies and in this one
        self._reading = 0.0  # seconds for each token that it catches up on
        self._spent = 0.0  # on the guesses that are being checked
        self._reach = 0  # among LENGTHS; it stops sooner when it is unsure

    def begin_reply(self) -> None:
        self._won, self._reach = 0.0, 0
        self._reading *= FORGETTING

    def earn(self, seconds: float) -> None:
        self._purse = min(FULLEST, self._purse + SHARE * seconds)

    def guess(self, job: Job, most: int) -> list[int]:
        plain, written = self._costs.plain_seconds, job.written
        expected = min(written + job.limit - len(job.tokens), max(written, USUAL_REPLY))
        spare = (STAKE * expected - 1) * plain + min(self._purse, self._won)  # less a wrong guess
        if not (plain and most and spare > 0 and written > BRIEF_REPLY):
            return []
        if (backlog := self._draft.backlog(job.tokens)) * self._reading > spare:
            return []  # to catch up only in part would be a waste
        began = time.perf_counter()
        guesses = self._draft.guess(job.tokens, min(most, LENGTHS[self._reach]))
        self._spent = time.perf_counter() - began
        if backlog:
            self._reading = self._spent / max(1, backlog - self._draft.backlog(job.tokens))
        if not guesses:
            self._book(-self._spent)
        return guesses

    def settle(self, guessed: int, right: int, seconds: float) -> None:
        """`seconds` are those of the forward that checked them."""
        if right == LENGTHS[self._reach]:
            self._reach = min(self._reach + 1, len(LENGTHS) - 1)
        elif 2 * right < guessed:
            self._reach = max(self._reach - 1, 0)
        self._book((1 + right) * self._costs.plain_seconds - seconds - self._spent)

    def _book(self, saved: float) -> None:
        self._won += saved
        self._purse = min(FULLEST, self._purse + saved)
