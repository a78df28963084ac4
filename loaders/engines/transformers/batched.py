"""Transformers, with all runs in one forward, so that the weights are read once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from loaders.engines.transformers.attention import Batch, UnwantedError
from loaders.engines.transformers.buffers import SlotCache
from loaders.engines.transformers.unbatched import UnbatchedEngine
from loaders.runtime.engine import Logits, Run

if TYPE_CHECKING:
    from loaders.hooks import Codec


class BatchedEngine:
    """For a model whose attention has been set to `attention.IMPLEMENTATION`."""

    def __init__(self, plain: UnbatchedEngine, codec: "Codec", states: Sequence[Tensor]) -> None:
        """`states` are some keys, then values, from each layer."""
        self._model: Any = plain.model
        self._device = plain.model.device
        self._attention: list[SDPBackend] = plain.attention_kernels
        self._codec = codec
        self.encode, self.token_bytes = plain.encode, plain.token_bytes
        self.info = replace(plain.info, can_batch=True)
        with torch.inference_mode():
            blanks = [codec.pack(each)[:, :, :0].clone() for each in states]
        self._caches = [SlotCache(blanks) for _ in range(self.info.slots)]

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        return self._forward(runs, lambda: False)

    def forward_unless(
        self, runs: Sequence[Run], is_unwanted: Callable[[], bool]
    ) -> list[Logits] | None:
        try:
            return self._forward(runs, is_unwanted)
        except UnwantedError:
            return None

    @torch.inference_mode()
    def rewind(self, slot: int, length: int) -> int:
        self._caches[slot].cut(length)
        return self._caches[slot].length

    @torch.inference_mode()
    def save(self, slot: int) -> memoryview | None:
        return self._caches[slot].save()

    @torch.inference_mode()
    def restore(self, slot: int, saved: memoryview, length: int) -> bool:
        return self._caches[slot].restore(saved, length)

    @torch.inference_mode()
    def _forward(self, runs: Sequence[Run], is_unwanted: Callable[[], bool]) -> list[Logits]:
        caches, sizes = [self._caches[run.slot] for run in runs], [len(run.tokens) for run in runs]
        tokens: list[int] = []
        positions: list[int] = []
        wanted: list[int] = []
        for run, cache in zip(runs, caches, strict=True):
            tokens += run.tokens
            positions += range(cache.length, cache.length + len(run.tokens))
            wanted += range(len(tokens) - run.rows, len(tokens))
        batch = Batch(caches, sizes, self._codec, is_unwanted)
        with sdpa_kernel(self._attention):
            logits = self._model(
                input_ids=torch.tensor([tokens], device=self._device),
                position_ids=torch.tensor([positions], device=self._device),
                cache=batch,
                use_cache=True,
                logits_to_keep=torch.tensor(wanted or [0]),  # not every kernel takes no rows
                batch=batch,
            ).logits
        rows: Logits = logits[0, : len(wanted)].float().cpu().numpy()
        for cache, size in zip(caches, sizes, strict=True):
            cache.length += size
        return np.split(rows, list(accumulate(run.rows for run in runs[:-1])))
