"""A small model that guesses for a large one. If it fails, the large one goes on alone."""

import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from loaders.errors import LoadstoneError
from loaders.protocol import Load, shared_length
from loaders.runtime.engine import Engine, Logits, Report, Run
from loaders.runtime.failures import as_failure
from loaders.runtime.threads import use_threads

LEAST_ODDS = 0.6  # by its own reckoning, that a guess and all those before it are right
IN_STEP = 16  # unread tokens, up to which it reads and guesses in one call
PIECE_SECONDS = 0.25  # that it may spend on catching up, between two tokens of a reply
MOST_ADDED = 128  # tokens that one vocabulary may have at its end, and the other not


class DraftModel:
    """It has one cache, which follows whichever reply it is shown."""

    def __init__(
        self, engine: Engine, size: int = 0, clock: Callable[[], float] = time.perf_counter
    ) -> None:
        """`size` is how many tokens both models have, if not all of its own."""
        self._engine, self._size, self._clock = engine, size or engine.info.vocabulary.size, clock
        self._cached: list[int] = []
        self._piece = min(2 * IN_STEP, engine.info.batch_limit)
        self.has_failed = False

    def backlog(self, tokens: Sequence[int]) -> int:
        """How many tokens it must read before it can guess. Unless 0, `guess` only reads some."""
        if not self._can_follow(tokens):
            return 0
        unread = len(tokens) - self._shared(tokens)
        return unread if unread > min(IN_STEP, self._piece) else 0

    def guess(self, tokens: Sequence[int], most: int) -> list[int]:
        if most < 1 or not self._can_follow(tokens):
            return []
        try:
            unread = self._rewind_for(tokens)
            if len(unread) > min(IN_STEP, self._piece):
                self._catch_up(unread[:-1])
                return []
            return self._write(unread, min(most, self._engine.info.context - len(tokens)))
        except Exception as error:
            self.has_failed = True
            _log_dropping(error)
            return []

    def use_threads(self, count: int) -> None:
        use_threads(self._engine, count)

    def _can_follow(self, tokens: Sequence[int]) -> bool:
        return not self.has_failed and 0 < len(tokens) < self._engine.info.context

    def _shared(self, tokens: Sequence[int]) -> int:
        """Mostly only the last guesses differ, and lists are far quicker to compare whole."""
        start = max(0, len(self._cached) - IN_STEP)
        if self._cached[:start] != tokens[:start]:
            start = 0
        return start + shared_length(self._cached[start:], tokens[start:])

    def _rewind_for(self, tokens: Sequence[int]) -> Sequence[int]:
        """Returns what is left to read, which is at least the last token."""
        shared = min(self._shared(tokens), len(tokens) - 1)
        del self._cached[self._engine.rewind(0, shared) :]
        return tokens[len(self._cached) :]

    def _catch_up(self, unread: Sequence[int]) -> None:
        began, piece = self._clock(), unread[: self._piece]
        self._read(piece, rows=0)
        seconds = self._clock() - began
        if seconds > PIECE_SECONDS:
            self._piece = max(self._piece // 2, min(IN_STEP, self._piece))
        elif seconds < PIECE_SECONDS / 2 and len(piece) == self._piece:
            self._piece = min(self._piece * 2, self._engine.info.batch_limit)

    def _write(self, unread: Sequence[int], most: int) -> list[int]:
        ends, odds = self._engine.info.vocabulary.end_tokens, 1.0
        guesses: list[int] = []
        while len(guesses) < most:
            row = self._read(guesses[-1:] or unread, rows=1)[0, : self._size]
            best = int(row.argmax())
            odds /= float(np.exp(row - row[best]).sum())
            if best in ends or not odds >= LEAST_ODDS:  # it may be NaN
                break
            guesses.append(best)
        return guesses

    def _read(self, tokens: Sequence[int], rows: int) -> Logits:
        known = [token if token < self._size else 0 for token in tokens]
        (logits,) = self._engine.forward([Run(0, known, rows)])
        self._cached += tokens
        return logits


def open_draft(
    open_engine: Callable[[Load, Report], Engine], request: Load, main: Engine
) -> tuple[DraftModel | None, str]:
    """With the reason, if it cannot be used."""
    try:
        engine = open_engine(request, lambda *_: None)
        return DraftModel(engine, _tokens_in_common(engine, main)), ""
    except Exception as error:
        return None, _log_dropping(error)


def _tokens_in_common(draft: Engine, main: Engine) -> int:
    """Raises unless the one can guess for the other."""
    if not (draft.info.can_rewind and main.info.can_rewind):
        raise LoadstoneError("One of the two models cannot take back a wrong guess.")
    ours, theirs = draft.info.vocabulary, main.info.vocabulary
    if abs(theirs.size - ours.size) > MOST_ADDED:
        raise LoadstoneError(f"It has {ours.size:,} tokens, and the model {theirs.size:,}.")
    # The members of a family name their spare control tokens differently.
    controls = {*ours.control_tokens.values(), *theirs.control_tokens.values()}
    for token in range(size := min(ours.size, theirs.size)):
        if token not in controls and draft.token_bytes(token) != main.token_bytes(token):
            raise LoadstoneError(f"The two vocabularies differ, first at token {token:,}.")
    return size


def _log_dropping(error: Exception) -> str:
    cause = as_failure(error).message
    print(f"The draft model is dropped. {cause}", file=sys.stderr)
    return cause
