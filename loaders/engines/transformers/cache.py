"""A cache that stores keys and values in 16 bits, or as an extension's codec packs them.

Each token's numbers are packed on their own, so Transformers' cache layers append, slide and crop
the packed rows as they would any others. One layer's rows are expanded at a time.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from transformers import cache_utils

from loaders.errors import LoadstoneError
from loaders.protocol import Load

if TYPE_CHECKING:
    from loaders.hooks import Codec

_HALF_LIMIT = torch.finfo(torch.float16).max
# Other layers compute with what they store.
_PLAIN_LAYERS = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
)


class CodedCache(cache_utils.DynamicCache):
    def __init__(self, config: Any, codec: "Codec") -> None:
        super().__init__(config=config)
        self._codec = codec

    def update(
        self, key_states: Tensor, value_states: Tensor, layer_idx: int, *args: Any, **kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        if layer_idx < len(self.layers) and type(self.layers[layer_idx]) not in _PLAIN_LAYERS:
            return super().update(key_states, value_states, layer_idx, *args, **kwargs)
        codec, dtype = self._codec, key_states.dtype
        packed = codec.pack(key_states), codec.pack(value_states)
        keys, values = super().update(*packed, layer_idx, *args, **kwargs)
        return codec.unpack(keys, dtype), codec.unpack(values, dtype)


class Unrounded:
    def pack(self, states: Tensor) -> Tensor:
        return states

    def unpack(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        return rows


class _Half:
    def pack(self, states: Tensor) -> Tensor:
        is_half = states.element_size() == 2
        return states if is_half else states.clamp(-_HALF_LIMIT, _HALF_LIMIT).half()

    def unpack(self, rows: Tensor, dtype: torch.dtype) -> Tensor:
        return rows.to(dtype)


def open_codec(request: Load) -> "Codec":
    if request.codec:
        # It needs pluggy, which is lent to a worker, but not to an install's smoke test.
        from loaders.engines.transformers.codec import ExtensionCodec

        return ExtensionCodec(request.codec, request.cache_type)
    if request.cache_type != "f16":
        message = f"No extension supplies the {request.cache_type} cache."
        raise LoadstoneError(message, "cache_unsupported")
    return _Half()
