"""The architectures that can be repacked, by config.json's model_type.

A row says what llama.cpp's code for the architecture computes. To add one, read that code, add
the row, add its name to the llama.cpp loader's spec, and add a case to the architectures' test.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from loaders.repack import layers
from loaders.repack.layers import Scope, Tensors


@dataclass(frozen=True)
class Architecture:
    name: str  # GGUF's
    pieces: tuple[Callable[[Scope], Tensors], ...]  # of a layer
    defaults: Mapping[str, Any]  # the config keys that are read, with Transformers' defaults
    fixed: Mapping[str, tuple[Any, ...]]  # keys that change the maths, with the values that work
    scalings: tuple[str, ...] = ("linear", "yarn")  # of RoPE
    norm_offset: int = 0
    has_windows: bool = False  # else llama.cpp ignores a window, so the context must end there
    has_free_head_size: bool = True  # else the heads must add up to the width
    has_output: bool = True  # else llama.cpp always uses the embedding for it
    # The layer count at which llama.cpp scales queries by width / heads, not by the head size.
    layers_of_27b: int = 0
    # Classes that `auto_map` may name, since their code equals Transformers' own.
    own_code: tuple[str, ...] = ()


_USUAL = {
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000,
    "tie_word_embeddings": False,
    "original_max_position_embeddings": None,
    "sliding_window": None,
    "auto_map": None,
}
_SILU = {"hidden_act": ("silu", "swish")}
_MISTRAL = _USUAL | {"max_position_embeddings": 131_072, "num_key_value_heads": 8}
_QWEN = _USUAL | {
    "max_position_embeddings": 32_768,
    "num_key_value_heads": 32,
    "use_sliding_window": False,
    "sliding_window": 4096,
    "max_window_layers": 28,
}
_GEMMA = _USUAL | {
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "tie_word_embeddings": True,
    "final_logit_softcapping": None,
    "hidden_act": None,  # it stands in old configs, but hidden_activation decides
}
_GELU = {"hidden_activation": ("gelu_pytorch_tanh",)}

_interleaved_attention = partial(layers.attention, interleaved=True)
_LLAMA = Architecture(
    "llama",
    (layers.norms, _interleaved_attention, layers.feed_forward),
    {key: value for key, value in _USUAL.items() if key != "sliding_window"}
    | {"attention_bias": False, "mlp_bias": False},
    _SILU,
    scalings=("linear", "yarn", "llama3"),
)

ARCHITECTURES = {
    "llama": _LLAMA,
    "mistral": replace(_LLAMA, defaults=_MISTRAL | {"sliding_window": 4096}),
    "mixtral": replace(
        _LLAMA,
        pieces=(layers.norms, _interleaved_attention, layers.experts),
        defaults=_MISTRAL
        | {"rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_experts_per_tok": 2}
        | {"num_experts": 8, "num_local_experts": None},
    ),
    "qwen2": Architecture(
        "qwen2",
        (layers.norms, partial(layers.attention, qkv_biases=True), layers.feed_forward),
        _QWEN | {"attention_bias": None},  # Transformers has the same biases whatever it says
        _SILU,
        has_free_head_size=False,
    ),
    "qwen3": Architecture(
        "qwen3",
        (layers.norms, layers.attention, layers.head_norms, layers.feed_forward),
        _QWEN | {"head_dim": 128},
        _SILU,
    ),
    "qwen3_moe": Architecture(
        "qwen3moe",
        (layers.norms, layers.attention, layers.head_norms, layers.experts),
        _QWEN
        | {"num_key_value_heads": 4, "moe_intermediate_size": 768, "norm_topk_prob": False}
        | {"num_experts": 128, "num_local_experts": None, "num_experts_per_tok": 8},
        _SILU | {"norm_topk_prob": (True,), "decoder_sparse_step": (1,)},
    ),
    "gemma2": Architecture(
        "gemma2",
        (layers.norms_on_both_sides, layers.attention, layers.feed_forward),
        _GEMMA
        | {"vocab_size": 256_000, "max_position_embeddings": 8192, "sliding_window_pattern": 2}
        | {"attn_logit_softcapping": 50, "final_logit_softcapping": 30},
        _GELU | {"tie_word_embeddings": (True,), "sliding_window_pattern": (2,)},
        scalings=("linear",),
        norm_offset=1,
        has_windows=True,
        has_output=False,
        layers_of_27b=46,
    ),
    "gemma3_text": Architecture(
        "gemma3",
        (layers.norms_on_both_sides, layers.attention, layers.head_norms, layers.feed_forward),
        _GEMMA
        | {"vocab_size": 262_208, "max_position_embeddings": 131_072, "sliding_window_pattern": 6}
        | {"rope_theta": 1e6, "rope_local_base_freq": 10_000},
        _GELU,
        scalings=("linear",),
        norm_offset=1,
        has_windows=True,
        layers_of_27b=62,
    ),
    "phi3": Architecture(
        "phi3",
        (layers.norms, layers.fused_projections),
        _USUAL
        | {"max_position_embeddings": 4096, "original_max_position_embeddings": 4096}
        | {"rms_norm_eps": 1e-5},
        _SILU | {"full_attn_mod": (1,), "interleave_factor": (1,)},
        scalings=("longrope",),
        has_free_head_size=False,
        own_code=("modeling_phi3.Phi3ForCausalLM",),
    ),
}
# Models that also see, and the architecture of their text half.
TEXT_HALVES = {"gemma3": "gemma3_text"}
