"""Slots on ExLlamaV3's paged cache, with the arguments that its own generator passes.

The library keeps no cursor: each call says which pages are a sequence's, and how full they are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from exllamav3.cache.cache import Cache
from exllamav3.model.model import Model

from loaders.engines.exllamav3.memory import PAGE, SLOTS
from loaders.engines.info import info_for
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.protocol import Load
from loaders.runtime.engine import Logits, Run

TABLE_STEP = 16  # pages. Its generator pads a table's width so, and few kernels are compiled.


@dataclass
class _Slot:
    length: int = 0
    pages: list[int] = field(default_factory=list)
    state: Any = None  # of the recurrent layers, which cannot be cut back


class PagedEngine:
    def __init__(self, model: Model, cache: Cache, request: Load) -> None:
        self._model, self._cache = model, cache
        self._slots = [_Slot() for _ in range(SLOTS)]
        self._free_pages = list(range(cache.max_num_tokens // PAGE))
        self._is_recurrent = bool(model.get_recurrent_layers())
        tokenizer = Tokenizer(Path(request.path))
        self.encode, self.token_bytes = tokenizer.encode, tokenizer.token_bytes
        can_rewind = not self._is_recurrent
        self.info = info_for(
            request, tokenizer.vocabulary, slots=SLOTS, can_batch=True, can_rewind=can_rewind
        )

    @torch.inference_mode()
    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        """A batch is a rectangle, so the running replies go together and each prompt alone."""
        steps = [run for run in runs if len(run.tokens) == run.rows == 1]
        results: dict[int, Logits] = {}
        for batch in filter(None, [steps, *([run] for run in runs if run not in steps)]):
            results |= zip((run.slot for run in batch), self._run(batch), strict=True)
        return [results[run.slot] for run in runs]

    def rewind(self, slot: int, length: int) -> int:
        held = self._slots[slot]
        if held.state is not None and (length < held.length or length == 0):
            self._cache.release_state(held.state)
            held.state, length = None, 0
        held.length = min(held.length, length)
        while len(held.pages) > _pages_for(held.length):
            self._free_pages.append(held.pages.pop())
        return held.length

    def _run(self, batch: list[Run]) -> Logits:
        """[runs, rows, vocabulary]. The runs are alike in their numbers of tokens and rows."""
        slots, rows = [self._slots[run.slot] for run in batch], batch[0].rows
        ids = torch.tensor([list(run.tokens) for run in batch])
        for slot in slots:
            self._make_room(slot, ids.shape[1])
        width = max(len(slot.pages) for slot in slots)
        width += -width % TABLE_STEP
        table = [slot.pages + [0] * (width - len(slot.pages)) for slot in slots]
        params = {
            "attn_mode": "flash_attn",
            "cache": self._cache,
            "block_table": torch.tensor(table, dtype=torch.int32),
            "cache_seqlens": torch.tensor([slot.length for slot in slots], dtype=torch.int32),
            "recurrent_states": [slot.state for slot in slots] if self._is_recurrent else None,
            "last_tokens_only": rows,
        }
        size = self._model.config.vocab_size  # the output layer is padded past it
        if rows:
            logits = self._model.forward(ids, params)[:, :, :size]
        else:
            self._model.prefill(ids, params)
            logits = torch.empty(1, 0, size)
        for slot in slots:
            slot.length += ids.shape[1]
        return np.array(logits.float().cpu().numpy())

    def _make_room(self, slot: _Slot, tokens: int) -> None:
        while len(slot.pages) < _pages_for(slot.length + tokens):
            slot.pages.append(self._free_pages.pop())
        if self._is_recurrent and slot.state is None:
            slot.state = self._cache.get_new_state()


def _pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)
