"""A cache that stores keys and values in 16, 8 or 4 bits, whatever type the model computes in.

Each token's numbers are packed on their own, so Transformers' cache layers append, slide and crop
the packed rows as they would any others. One layer's rows are expanded at a time.
"""

import functools
from typing import Any

import torch
from torch import Tensor
from transformers import cache_utils

from loaders.memory import CACHE_BLOCK

_HALF_LIMIT = torch.finfo(torch.float16).max
# Other layers compute with what they store.
_PLAIN_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)


class CodedCache(cache_utils.DynamicCache):
    def __init__(self, config: Any, cache_type: str) -> None:
        super().__init__(config=config)
        self._type = cache_type

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if layer_idx < len(self.layers) and type(self.layers[layer_idx]) not in _PLAIN_LAYERS:
            return super().update(key_states, value_states, layer_idx, *args, **kwargs)
        packed = pack(key_states, self._type), pack(value_states, self._type)
        keys, values = super().update(*packed, layer_idx, *args, **kwargs)
        dtype = key_states.dtype
        return unpack(keys, self._type, dtype), unpack(values, self._type, dtype)


def pack(states: Tensor, cache_type: str) -> Tensor:
    """A quantised row is bytes: each block of 32 numbers is a 16-bit scale, then its codes."""
    if cache_type == "f16":
        return states if states.element_size() == 2 else _to_half(states)
    blocks = states.float().unflatten(-1, (-1, CACHE_BLOCK)) @ _rotation(states.device)
    largest = 127 if cache_type == "q8" else 7
    scales = _to_half(blocks.abs().amax(-1, keepdim=True) / largest)
    codes = (blocks / scales.float().clamp_min(1e-12)).round().clamp(-largest, largest)
    codes = codes.to(torch.int8)
    if cache_type == "q4":
        low, high = codes.chunk(2, -1)
        codes = (low & 15) | (high << 4)
    return torch.cat([scales.view(torch.int8), codes], -1).flatten(-2)


def unpack(rows: Tensor, cache_type: str, dtype: torch.dtype) -> Tensor:
    if cache_type == "f16":
        return rows.to(dtype)
    blocks = rows.unflatten(-1, (-1, 2 + (CACHE_BLOCK if cache_type == "q8" else CACHE_BLOCK // 2)))
    scales, codes = blocks[..., :2].contiguous().view(torch.float16), blocks[..., 2:]
    if cache_type == "q4":
        codes = torch.cat([(codes << 4) >> 4, codes >> 4], -1)  # the shifts restore the sign
    return torch.matmul(codes.float().mul_(scales), _rotation(rows.device)).flatten(-2).to(dtype)


def _to_half(values: Tensor) -> Tensor:
    return values.clamp(-_HALF_LIMIT, _HALF_LIMIT).half()


@functools.cache
def _rotation(device: torch.device) -> Tensor:
    """Hadamard's, its own inverse. It spreads an outlier, which would set a whole block's scale."""
    matrix = torch.ones(1, 1)
    while len(matrix) < CACHE_BLOCK:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix.div(CACHE_BLOCK**0.5).to(device)
