"""Tells how likely the model found each token, from its own logits and before any sampler."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.protocol import Event, Generate, Odds
from loaders.runtime.engine import Engine, Logits
from loaders.runtime.sampling.sampler import fitted
from loaders.runtime.weighing import Scales


class OddsTeller:
    """Each token is told once, in order, however often its prompt has to be read."""

    def __init__(
        self,
        request: Generate,
        engine: Engine,
        prompt: Sequence[int],
        emit: Callable[[Event], None],
    ) -> None:
        self._engine, self._rivals, self._emit = engine, request.odds, emit
        self._prompt = tuple(prompt) if request.prompt_odds else ()
        self._scales = Scales(request.weighing) if request.weighing else None
        self._told = 0

    @property
    def wanted_from(self) -> int | None:
        """The place in the prompt from which it still needs logits."""
        return max(0, self._told - 1) if self._told < len(self._prompt) else None

    def tell_prompt(self, rows: Logits) -> Logits:
        """`rows` begin at `wanted_from`. Returns any that is about what follows the prompt."""
        if self._prompt and not self._told:
            self._emit(self._odds(self._prompt[0], None, in_prompt=True))
            self._told = 1
        tokens = self._prompt[self._told : self._told + len(rows)]
        for place, (token, logits) in enumerate(zip(tokens, rows, strict=False), self._told):
            self._tell(token, logits, place)
        self._told += len(tokens)
        return rows[len(tokens) :]

    def tell_reply(self, token: int, logits: Logits) -> None:
        if self._rivals is not None:
            self._tell(token, logits)

    def _tell(self, token: int, logits: Logits, place: int | None = None) -> None:
        """`place` is in the prompt."""
        row = fitted(logits, self._engine.info.vocabulary.size).astype(np.float64)
        if not np.isfinite(row.max()):
            message = (
                "The model's output is not a number. Download it again, or try another loader."
            )
            raise LoadstoneError(message, "bad_logits")
        of_tokens = _log_total(row)
        # Ids that only pad the row count too, as they do in a model's own loss.
        total = float(np.logaddexp(of_tokens, _log_total(logits[len(row) :].astype(np.float64))))
        row -= total
        rivals = [self._odds(each, float(row[each])) for each in _best(row, self._rivals or 0)]
        odds = self._odds(token, float(row[token]), rivals, in_prompt=place is not None)
        if self._scales and place is not None:
            odds = replace(odds, divergence=self._scales.see(place, row + (total - of_tokens)))
        self._emit(odds)

    def _odds(
        self,
        token: int,
        logprob: float | None,
        rivals: Sequence[Odds] = (),
        in_prompt: bool = False,
    ) -> Odds:
        spelling = self._engine.token_bytes(token).decode("latin-1")
        return Odds(token, spelling, logprob, tuple(rivals), in_prompt)


def _log_total(row: NDArray[np.float64]) -> float:
    best = row.max(initial=-np.inf)
    return float(best + np.log(np.exp(row - best).sum())) if np.isfinite(best) else -np.inf


def _best(row: NDArray[np.float64], count: int) -> list[int]:
    """Of equals the lowest id comes first, as at temperature 0. None that is ruled out."""
    if not (count := min(count, len(row))):
        return []
    ids = np.flatnonzero((row >= np.partition(row, -count)[-count]) & np.isfinite(row))
    return [int(each) for each in ids[np.argsort(-row[ids], kind="stable")[:count]]]
