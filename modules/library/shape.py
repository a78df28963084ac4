"""Works out from a config what each layer remembers, and how many weights there are."""

import functools
from collections.abc import Iterable

from loaders.facts import LAYER_LIMIT, Layer, Shape, Weights
from modules.library.config import Config

RECURRENT = ("linear_attention", "mamba", "conv", "recurrent", "M")
WITHOUT_MEMORY = ("mlp", "moe", "-", "E")
# Their feed-forward has two matrices, not three.
UNGATED = "gpt2 gpt_neo gpt_neox gptj gpt_bigcode opt bloom falcon mpt phi starcoder2".split()


def read_shape(config: Config) -> Shape:
    width, heads = config.size("hidden_size"), config.size("num_attention_heads")
    kinds = config.items("layer_types") or list(str(config.get("hybrid_override_pattern", "")))
    count = config.size("num_hidden_layers") or len(kinds)
    if not width or not 0 < count <= LAYER_LIMIT:
        return Shape()
    head_size = config.size("head_dim") or width // max(heads, 1)
    own = max(count - config.size("num_kv_shared_layers"), 0)  # the last may reuse earlier caches
    kinds = [str(kind) for kind in kinds[:own]] + _kinds(config, own)[len(kinds) :]
    varies = config.items("num_key_value_heads") or config.items("num_attention_heads")
    # Layers of one kind are alike, and working each out would be half the time of a listing.
    layer_like = functools.cache(functools.partial(_layer, config, head_size))
    layers = [layer_like(kind, index if varies else 0) for index, kind in enumerate(kinds)]
    feed_forward = config.size("intermediate_size") or 4 * width
    layers += [Layer()] * (count - len(layers))
    return Shape(width, heads, head_size, feed_forward, config.size("vocab_size"), tuple(layers))


def _kinds(config: Config, count: int) -> list[str]:
    """For a config that does not list them."""
    size, layers = config.size, range(count)

    def attending(attends: Iterable[object]) -> list[str]:
        return ["attention" if each else "recurrent" for each in attends]

    if not size("num_attention_heads"):
        return ["recurrent"] * count
    if 0 in config.items("num_key_value_heads"):
        return attending(size("num_key_value_heads", i) for i in layers)
    if period := size("attn_layer_period"):
        return attending(i % period == size("attn_layer_offset") for i in layers)
    if period := size("full_attention_interval"):
        return attending((i + 1) % period == 0 for i in layers)
    if indices := config.items("full_attn_idxs"):
        return attending(i in indices for i in layers)
    if config.items("sliding_window_pattern"):
        return ["sliding" if size("sliding_window_pattern", i) else "attention" for i in layers]
    period = size("sliding_window_pattern") if config.get("use_sliding_window", True) else 1
    return ["attention" if period and (i + 1) % period == 0 else "sliding" for i in layers]


def _layer(config: Config, head_size: int, kind: str, index: int) -> Layer:
    if kind in WITHOUT_MEMORY:
        return Layer()
    if kind in RECURRENT:
        return Layer(state=_state(config))
    if rank := config.size("kv_lora_rank"):
        return Layer(keys=rank + config.size("qk_rope_head_dim"))
    heads = config.size("num_key_value_heads", index) or config.size("num_attention_heads", index)
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        heads = 1
    window = config.size("sliding_window") if kind.startswith("sliding") else 0
    if not window:
        heads = config.size("num_global_key_value_heads") or heads
        head_size = config.size("global_head_dim") or head_size
    if 0 < config.size("max_position_embeddings") <= window:
        window = 0
    values = heads * (config.size("v_head_dim") or head_size)
    return Layer(
        heads * head_size, values, window or None, _state(config) if kind == "hybrid" else 0
    )


def _state(config: Config) -> int:
    size, width = config.size, config.size("hidden_size")
    if kernel := size("conv_L_cache"):
        return width * (kernel - 1)
    if size("linear_key_head_dim"):  # Gated DeltaNet has Mamba's state under other names
        kernel, groups = size("linear_conv_kernel_dim"), size("linear_num_key_heads")
        state = size("linear_key_head_dim")
    elif size("state_size"):
        kernel, groups, state = size("conv_kernel"), size("n_groups"), size("state_size")
    else:  # RWKV
        return width * (2 + size("head_size"))
    inner = _inner_size(config)
    return max(kernel - 1, 0) * (inner + 2 * groups * state) + state * inner


def _inner_size(config: Config) -> int:
    size = config.size
    return (
        size("linear_num_value_heads") * size("linear_value_head_dim")
        or size("mamba_num_heads") * size("mamba_head_dim")
        or size("mamba_d_ssm")
        or (size("expand") or 1) * size("hidden_size")
    )


def count_parameters(config: Config, shape: Shape) -> Weights:
    """For planning without the weights' own headers. Norms and biases are left out."""
    width, size = shape.width, config.size
    table = shape.vocabulary * width
    dense = sum(_mixer_parameters(config, shape, layer) for layer in shape.layers)
    matrices = 2 if config.model_type in UNGATED else 3
    sparse = 0
    if size("num_experts"):
        period = size("expert_layer_period") or size("decoder_sparse_step") or 1
        sparse = max(len(shape.layers) - size("first_k_dense_replace"), 0) // period
    expert = matrices * width * (size("moe_intermediate_size") or shape.feed_forward)
    shared = expert * size("n_shared_experts") + 3 * width * size("shared_expert_intermediate_size")
    if not config.model_type.startswith("mamba"):
        dense += (len(shape.layers) - sparse) * matrices * width * shape.feed_forward
    output = 0 if config.get("tie_word_embeddings", True) else table
    return Weights(table, output, dense + sparse * shared, sparse * size("num_experts") * expert)


def _mixer_parameters(config: Config, shape: Shape, layer: Layer) -> int:
    width, size = shape.width, config.size
    if layer.state and not layer.keys:
        keys = 2 * size("linear_num_key_heads") * size("linear_key_head_dim")
        return width * (
            3 * _inner_size(config) + (keys or 2 * size("n_groups") * size("state_size"))
        )
    if rank := size("kv_lora_rank"):
        plain, values = size("qk_nope_head_dim") * shape.heads, size("v_head_dim") * shape.heads
        queries, query_rank = plain + size("qk_rope_head_dim") * shape.heads, size("q_lora_rank")
        to_queries = query_rank * (width + queries) if query_rank else width * queries
        return to_queries + width * (layer.keys + values) + rank * (plain + values)
    return width * (2 * shape.heads * shape.head_size + layer.keys + layer.values)
