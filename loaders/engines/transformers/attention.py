"""Attention for several runs that lie end to end in one sequence. Each sees only its own slot.

A model is given a `Batch` as its cache. That offers only what plain causal attention needs, and
raises at anything more, so a model that it would get wrong fails its first forward.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.masking_utils import causal_mask_function

from loaders.engines.transformers.buffers import SlotCache

if TYPE_CHECKING:
    from loaders.hooks import Codec

IMPLEMENTATION = "loadstone"
FEW_TOKENS = 16
# Options that reach an attention function, and that Transformers' own `sdpa` does not read.
_IDLE_OPTIONS = frozenset({"position_ids", "use_cache", "logits_to_keep", "return_dict"})


class NotPlainError(Exception):
    """The model does more than plain causal attention over what it has just cached."""


class UnwantedError(Exception):
    """Nobody waits for this forward any more."""


class Batch:
    def __init__(
        self,
        caches: Sequence[SlotCache],
        sizes: Sequence[int],
        codec: "Codec",
        is_unwanted: Callable[[], bool],
    ) -> None:
        self._caches, self._sizes = caches, sizes
        self._codec, self._is_unwanted = codec, is_unwanted
        self._layer = 0
        self._states: tuple[Tensor, Tensor] | None = None
        self._masks: dict[tuple[int, int, int, torch.device], Tensor] = {}

    def update(
        self, keys: Tensor, values: Tensor, layer: int, **_: object
    ) -> tuple[Tensor, Tensor]:
        if self._is_unwanted():
            raise UnwantedError
        if self._states or layer != self._layer:
            raise NotPlainError("its layers do not each cache and attend once, in order")
        self._states = keys, values
        return self._states

    # Transformers asks these only to pass them to `_mask`.

    def get_query_offset(self, layer: int) -> int:
        return 0

    def get_mask_sizes(self, tokens: int, layer: int) -> tuple[int, int]:
        return tokens, 0

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        """From [1, heads, tokens, numbers] to [1, tokens, heads, numbers]."""
        if not self._states or keys is not self._states[0] or values is not self._states[1]:
            raise NotPlainError("it attends to other keys or values than it caches")
        codec, outputs = self._codec, []
        whole = query, codec.pack(keys), codec.pack(values)
        parts = (each.split_with_sizes(self._sizes, 2) for each in whole)
        for cache, asking, *added in zip(self._caches, *parts, strict=True):
            held = cache.write(self._layer, *added)
            # A CPU takes longer to attend in 16 bits than to widen them first.
            states = codec.unpack(held.keys, query.dtype), codec.unpack(held.values, query.dtype)
            outputs.append(self._attend_to_slot(asking, *states, scale).transpose(1, 2))
        self._layer, self._states = self._layer + 1, None
        return torch.cat(outputs, 1)

    def _attend_to_slot(
        self, query: Tensor, keys: Tensor, values: Tensor, scale: float | None
    ) -> Tensor:
        """Heads that share keys need no copies of them, nor a kernel that knows of sharing."""
        (_, heads, tokens, width), (_, groups, length, _) = query.shape, keys.shape
        sharing = heads // groups
        if tokens <= FEW_TOKENS:  # a group's heads pass for more tokens, so keys are read once
            query = query.reshape(1, groups, sharing * tokens, width)
            mask = self._causal_mask(tokens, length, sharing, query) if tokens > 1 else None
        else:  # the groups pass for a batch
            query = query.reshape(groups, sharing, tokens, width)
            keys, values = (x.transpose(0, 1).expand(-1, sharing, -1, -1) for x in (keys, values))
            mask = self._causal_mask(tokens, length, 1, query) if length > tokens else None
        is_causal = mask is None and tokens > 1
        output = scaled_dot_product_attention(
            query, keys, values, mask, is_causal=is_causal, scale=scale
        )
        return output.reshape(1, heads, tokens, -1)

    def _causal_mask(self, tokens: int, length: int, repeats: int, like: Tensor) -> Tensor:
        key = tokens, length, repeats, like.device
        if key not in self._masks:
            mask = like.new_full((repeats, tokens, length), -torch.inf)
            self._masks[key] = mask.triu_(length - tokens + 1).flatten(0, 1)
        return self._masks[key]


def register() -> None:
    transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
    transformers.AttentionMaskInterface.register(IMPLEMENTATION, _mask)


def _mask(mask_function: Callable[..., Any], **_: object) -> Tensor | None:
    """Some models make masks that no layer uses, so another kind is refused only on arrival."""
    return None if mask_function is causal_mask_function else torch.empty(0)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    batch: Batch,
    scaling: float | None = None,
    is_causal: bool | None = None,
    **options: object,
) -> tuple[Tensor, None]:
    is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
    if attention_mask is not None or not is_causal:
        raise NotPlainError("its mask is not the causal one")
    for name, option in options.items():
        if name not in _IDLE_OPTIONS and (isinstance(option, Tensor) or option):
            raise NotPlainError(f"its attention takes {name}")
    return batch.attend(query, key, value, scaling), None
