"""Turns a model's headers, from a disk or a hub, into the facts that the planner needs."""

import re
from collections.abc import Iterable
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import DTYPE_BYTES, ModelFacts, Weights
from loaders.pipeline import Pipeline
from modules.library.config import Config
from modules.library.formats import Tensors, read_format
from modules.library.gguf_header import GgufHeader
from modules.library.shape import count_parameters, read_shape

GGUF_EMBEDDER = (
    "It is an embedding model in GGUF, which Loadstone cannot run. "
    "Download the original, in the sentence-transformers format."
)
_EMBEDDING = re.compile(r"(embed_tokens|token_embd|wte|embed_in|embeddings)(\w*)\.weight$")
_OUTPUT = re.compile(r"(^|\.)(lm_head|embed_out)\.|^output\.")
_STORED_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_CHAT_CLASSES = ("CausalLM", "LMHeadModel", "ForConditionalGeneration")
_GGUF_OTHER_KINDS = (
    "flux sd1 sdxl sd3 aura hidream ltxv hyvid wan lumina2 qwen_image t5 t5encoder".split()
)
_GGUF_NAMES = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "global_head_dim",
    "attention.key_length_swa": "head_dim",
    "attention.sliding_window": "sliding_window",
    "attention.sliding_window_pattern": "sliding_window_pattern",
    "attention.shared_kv_layers": "num_kv_shared_layers",
    "attention.kv_lora_rank": "kv_lora_rank",
    "rope.dimension_count": "qk_rope_head_dim",
    "expert_count": "num_experts",
    "expert_feed_forward_length": "moe_intermediate_size",
    "full_attention_interval": "full_attention_interval",
    "ssm.conv_kernel": "conv_kernel",
    "ssm.inner_size": "mamba_d_ssm",
    "ssm.state_size": "state_size",
    "ssm.group_count": "n_groups",
    "shortconv.l_cache": "conv_L_cache",
    "wkv.head_size": "head_size",
}
# Every how many layers one sees the whole context. llama.cpp has these in code, and gives other
# architectures no window unless the file has a pattern.
_GGUF_WINDOW_PERIODS = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "cohere2": 4, "gpt-oss": 2}


def not_for_chat(what: str) -> LoadstoneError:
    return LoadstoneError(f"It is {what}, not a chat model.", "not_a_chat_model")


def folder_facts(
    values: dict[str, Any],
    side_files: dict[str, dict[str, Any]],
    tensors: Tensors,
    size: int = 0,
    *,
    is_pickled: bool = False,
    pipeline: Pipeline | None = None,
) -> ModelFacts:
    """Given no `size`, the `tensors` are all there are. Given neither, the config must do."""
    if any(".lora_" in name for name in tensors):
        raise not_for_chat("a LoRA adapter")
    config = Config(values)
    format_, scheme = read_format(config, side_files, tensors)
    if format_ == "mlx":
        message = "It is in Apple's MLX format, which no loader here reads. Get a GGUF version."
        raise LoadstoneError(message, "model_unsupported")
    if not values:
        message = f"Its weights are {format_}, but it has no config.json. Copy the base model's."
        raise LoadstoneError(message, "model_unsupported")
    model_class = str(next(iter(Config(values | {"text_config": None}).items("architectures")), ""))
    has_own_code = "AutoModelForCausalLM" in config.section("auto_map")
    is_causal = model_class.endswith(_CHAT_CLASSES) or not model_class or has_own_code
    if pipeline and "AutoModel" in config.section("auto_map"):  # it may differ from the built-in
        message = "It is an embedding model with code of its own, which is never run."
        raise LoadstoneError(message, "model_unsupported")
    if not pipeline and (values.get("is_encoder_decoder") or not is_causal):
        raise not_for_chat(f"a {model_class or config.model_type}")
    shape, dtype = read_shape(config), _dtype(config, tensors)
    if tensors and not size:
        spans = ((name, entry["data_offsets"]) for name, entry in tensors.items())
        weights = _sorted_by_role((name, end - start) for name, (start, end) in spans)
    else:
        bits = scheme.stored_bits if scheme else 8 * DTYPE_BYTES[dtype]
        counts = count_parameters(config, shape)
        weights = _totalling(counts.scaled(tables=DTYPE_BYTES[dtype], layers=bits / 8), size)
    rope = config.section("rope_scaling") or config.section("rope_parameters")
    limits = config.size("max_position_embeddings"), pipeline.limit if pipeline else None
    return ModelFacts(
        format="pytorch" if is_pickled and not scheme else format_,
        architecture=str(values.get("model_type", "unknown")),
        trained_context=min(filter(None, limits), default=None),
        shape=shape,
        weights=weights,
        dtype=dtype,
        quantisation=scheme,
        has_biases=bool(config.get("attention_bias") or config.get("mlp_bias")),
        has_rope_scaling=rope.get("rope_type", rope.get("type", "default")) != "default",
        is_pickled=is_pickled,
        embeds=bool(pipeline),
        has_own_code=has_own_code,
    )


def gguf_facts(header: GgufHeader, size: int) -> ModelFacts:
    """With no tensors in the header, the file's `size` is shared out by the model's shape."""
    metadata = header.metadata
    architecture = str(metadata.get("general.architecture", "unknown"))
    if architecture == "clip" or metadata.get("general.type") == "mmproj":
        raise not_for_chat("a vision projector")
    if "adapter.type" in metadata:
        raise not_for_chat("a LoRA adapter")
    is_pooled = metadata.get(f"{architecture}.pooling_type")
    if is_pooled or metadata.get(f"{architecture}.attention.causal") is False:
        raise LoadstoneError(GGUF_EMBEDDER, "not_a_chat_model")
    if architecture in _GGUF_OTHER_KINDS:
        raise not_for_chat(f"a {architecture} model")
    values = {name: metadata.get(f"{architecture}.{key}") for key, name in _GGUF_NAMES.items()}
    values["head_dim"] = values["head_dim"] or values["global_head_dim"]
    values["vocab_size"] = metadata.get("tokenizer.ggml.tokens")
    if not values["sliding_window_pattern"]:
        values["sliding_window_pattern"] = _GGUF_WINDOW_PERIODS.get(architecture, 1)
    if f"{architecture}.attention.key_length_mla" not in metadata:  # older files cache every head
        values["kv_lora_rank"] = None
        if values["head_dim"] == values["global_head_dim"]:
            values["v_head_dim"] = metadata.get(f"{architecture}.attention.value_length")
    config = Config(values)
    shape = read_shape(config)
    if header.tensor_sizes:
        weights = _sorted_by_role(header.tensor_sizes.items())
    else:
        counts = count_parameters(config, shape)
        share = size / max(counts.total, 1)
        weights = _totalling(counts.scaled(tables=share, layers=share), size)
    context = config.size("max_position_embeddings") or None
    return ModelFacts("gguf", architecture, context, shape, weights)


def _sorted_by_role(sizes: Iterable[tuple[str, int]]) -> Weights:
    embedding = output = dense = experts = 0
    for name, size in sizes:
        if ".experts." in name or "_exps." in name:
            experts += size
        elif name.startswith(("blk.", "model.layers.")):
            dense += size
        elif _OUTPUT.search(name):
            output += size
        elif _EMBEDDING.search(name):
            embedding += size
        else:
            dense += size
    return Weights(embedding, output, dense, experts)


def _totalling(weights: Weights, size: int) -> Weights:
    """The layers take what the tables leave of `size`, if it is known."""
    layers = weights.dense + weights.experts
    rest = size - weights.embedding - weights.output
    if rest <= 0:
        return weights
    return weights.scaled(layers=rest / layers) if layers else Weights(dense=size)


def _dtype(config: Config, tensors: Tensors) -> str:
    tables = (entry.get("dtype") for name, entry in tensors.items() if _EMBEDDING.search(name))
    stored = _STORED_TYPES.get(str(next(tables, None))) or str(config.get("dtype"))
    return stored if stored in DTYPE_BYTES else "float16"
