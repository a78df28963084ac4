"""The engine of ExLlama v1 and V2, whose cache is one sequence with a cursor at its end.

It has one slot: a second would need a second context's worth of memory.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from loaders.engines.info import info_for
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.protocol import Load
from loaders.runtime.engine import Logits, Run


class Cursor(Protocol):
    current_seq_len: int  # setting it cuts the cache back


class CursorModel(Protocol):
    vocabulary_size: int

    @property
    def cache(self) -> Cursor: ...

    def forward(self, ids: torch.Tensor, *, logits: bool, last_only: bool) -> torch.Tensor:
        """Appends [1, tokens] to the cache. The logits' rows may be padded past the vocabulary."""


class CursorEngine:
    def __init__(self, model: CursorModel, request: Load) -> None:
        self._model = model
        tokenizer = Tokenizer(Path(request.path))
        self.encode, self.token_bytes = tokenizer.encode, tokenizer.token_bytes
        self.info = info_for(request, tokenizer.vocabulary, slots=1)

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        return [self._run(run) for run in runs]

    def rewind(self, slot: int, length: int) -> int:
        cache = self._model.cache
        cache.current_seq_len = min(cache.current_seq_len, length)
        return cache.current_seq_len

    def _run(self, run: Run) -> Logits:
        model, ids = self._model, torch.tensor([list(run.tokens)])
        # The libraries give the last row of logits or all of them, which takes much memory.
        unwanted = 0 if run.rows == 1 else len(run.tokens) - run.rows
        if unwanted:
            model.forward(ids[:, :unwanted], logits=False, last_only=False)
        if not run.rows:
            return np.empty((0, model.vocabulary_size), np.float32)
        logits = model.forward(ids[:, unwanted:], logits=True, last_only=run.rows == 1)
        return np.array(logits[0, :, : model.vocabulary_size].float().cpu().numpy())
