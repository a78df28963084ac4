"""Attention for ExLlamaV2, in place of the one that it uses without the flash-attn package.

That one lets a prompt's tokens see later ones on its fast path, and on both paths gives every
token of a chunk the last token's sliding window. torch has flash attention of its own.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from exllamav2.attn import ExLlamaV2Attention
from exllamav2.cache import ExLlamaV2CacheBase
from exllamav2.model import ExLlamaV2
from exllamav2.parallel_decoder import ExLlamaV2ParallelDecoder
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from loaders.engines.exl_config import ModelConfig


def replace_attention(
    model: ExLlamaV2, cache: ExLlamaV2CacheBase, stated: ModelConfig, *, is_fused: bool
) -> None:
    config = model.config
    cap = config.attn_logit_softcapping
    is_fused = is_fused and not cap  # torch's kernels cannot cap the scores
    if is_fused:  # no matrix of scores is made, so chunks need not shrink as the context grows
        config.max_attention_size = config.max_input_len * (config.max_seq_len + 8)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it would make a new plan for every length
    store = cache.store_kv_state
    cache.store_kv_state = lambda *_: None  # `attend` does it, and rounding twice would add noise

    def attend(layer: ExLlamaV2Attention, batch: int, count: int, *given: Any) -> Tensor:
        # New keys are rounded before use, as old ones were, so it does not matter how a prompt
        # is cut into chunks. The given keys and values are views of what this overwrites.
        store(layer.layer_idx, batch, cache.current_seq_len, count)
        cache.get_kv_state(layer.layer_idx, batch, cache.current_seq_len, count)
        window = stated.window(layer.layer_idx) or layer.sliding_window
        return _attend(given[:3], layer.scaling, window, cap, is_fused)

    for layer in attention_layers(model):
        layer._attn_torch = functools.partial(attend, layer)


def attention_layers(model: ExLlamaV2) -> list[ExLlamaV2Attention]:
    parts = (m.attn if isinstance(m, ExLlamaV2ParallelDecoder) else m for m in model.modules)
    return [part for part in parts if isinstance(part, ExLlamaV2Attention)]


def _attend(
    states: Sequence[Tensor], scale: float, window: int, cap: float | None, is_fused: bool
) -> Tensor:
    """Queries, keys and values, as [batch, tokens, heads, size]. The queries' tokens are last."""
    queries, keys, values = (each.transpose(1, 2) for each in states)
    batch, _, count, _ = queries.shape
    if window:
        keys, values = (each[:, :, -(window + count - 1) :] for each in (keys, values))
    length = keys.shape[2]
    is_cut = 0 < window < length
    if is_fused and not is_cut:
        causal = causal_lower_right(count, length) if count > 1 else None
        result = scaled_dot_product_attention(
            queries, keys, values, causal, scale=scale, enable_gqa=True
        )
    else:
        # The heads that share keys are stacked, so that the cache is never copied for each.
        stacked = queries.reshape(batch, keys.shape[1], -1, queries.shape[3])
        scores = (stacked * scale) @ keys.transpose(2, 3)
        if cap:
            scores.div_(cap).tanh_().mul_(cap)
        if count > 1:
            seen = torch.ones(count, length, dtype=torch.bool, device=keys.device)
            seen = seen.tril(length - count).triu(length - count - (window or length) + 1)
            scores.view(batch, -1, count, length).masked_fill_(~seen, -torch.inf)
        result = (scores.softmax(-1) @ values).view(queries.shape)
    return result.transpose(1, 2).reshape(batch, count, -1).contiguous()
