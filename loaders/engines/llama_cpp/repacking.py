"""What `loaders.repack` will make of a folder, told from its headers. Standard library only."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.facts import DTYPE_BYTES, ModelFacts, Weights
from loaders.registry import Misfit
from loaders.settings import listed

FORMATS = ("safetensors", "gptq", "awq", "exl2", "hqq", "aqlm")
ARCHITECTURES = "llama mistral mixtral qwen2 qwen3 qwen3_moe gemma2 gemma3 gemma3_text phi3".split()
BLOCK = 32
Q4_0, Q5_0, Q8_0 = 4.5, 5.5, 8.5  # bits for each weight
QUANTISED_TO = {"8bit": Q8_0, "4bit": Q4_0}
HEADER_BYTES_PER_TOKEN = 38  # its text, its type, and its merges or score


def obstacle(model: ModelFacts, chosen: Mapping[str, Any]) -> Misfit | None:
    if model.format != "gguf" and (misfit := _unreadable(model)):
        return misfit
    if "quantise" in chosen and model.format == "gguf":
        return Misfit("It runs a GGUF file as it is. Leave quantise unset, or get a smaller file.")
    if "quantise" in chosen and model.quantisation:
        return Misfit(f"This {model.format} model is quantised already. Leave quantise unset.")
    kinds = "auto", *(() if "quantise" in chosen else other_types(model))
    if (kind := chosen.get("repack_type", "auto")) not in kinds:
        return Misfit(f"For this model, repack_type must be {listed(kinds, 'or')}, not {kind}.")
    if (limit := context_limit(model)) and chosen.get("ctx_size", 0) > limit:
        return Misfit(
            f"It lacks this model's sliding window, so it is right only up to {limit} tokens. "
            "Set the context to that or less."
        )
    return None


def is_exact(model: ModelFacts) -> bool:
    scheme = model.quantisation
    if scheme is None:
        return True
    if model.format not in ("gptq", "awq") or model.has_act_order:
        return False
    whole_blocks = scheme.group_size < 0 or scheme.group_size % BLOCK == 0
    return whole_blocks and (scheme.bits <= 4 or (scheme.bits == 8 and scheme.symmetric))


def other_types(model: ModelFacts) -> tuple[str, ...]:
    """Those that may hold the layers' numbers as well as the usual one. The repack finds out."""
    if model.format == "gguf":
        return ()
    if model.quantisation:
        return ("q8_0",) if _layer_bits(model) < Q8_0 else ()
    return {"bfloat16": ("f16",), "float16": ("bf16",)}.get(model.dtype, ())


def defaults(model: ModelFacts, chosen: Mapping[str, Any]) -> dict[str, str]:
    """A plan states its type wherever another could be measured, so that a lock holds it."""
    return {"repack_type": "auto"} if other_types(model) and "quantise" not in chosen else {}


def context_limit(model: ModelFacts) -> int | None:
    """Of these architectures, llama.cpp has sliding windows only for Gemma."""
    if model.format == "gguf" or model.architecture.startswith("gemma"):
        return None
    return min((layer.window for layer in model.shape.layers if layer.window), default=None)


def explain(model: ModelFacts, quantise: str | None) -> list[str]:
    tables = "the embeddings and the output layer"
    if quantise:
        bits = quantise.removesuffix("bit")
        reasons = [f"As asked, the layers are rounded to {bits} bits, and {tables} to 8."]
    elif not model.quantisation:
        reasons = ["The repack has the same weights."]
    elif is_exact(model):
        reasons = [f"Every quantised weight stays the same; {tables} are rounded to 8 bits."]
    else:
        reasons = [
            f"The repack is approximate, since no GGUF type holds {_unheld(model)}. "
            "All weights are rounded again to 8 bits: close to the original, but larger."
        ]
    if limit := context_limit(model):
        reasons.append(
            f"The context ends at {limit} tokens, where this model's window would slide."
        )
    if model.architecture == "phi3" and model.has_rope_scaling:
        reasons.append(
            "A context beyond the model's original one uses its long RoPE factors throughout."
        )
    return reasons


def repacked_weights(model: ModelFacts, quantise: str | None, kind: str | None = None) -> Weights:
    stored = 8 * DTYPE_BYTES[model.dtype]
    tables = Q8_0 if quantise or model.quantisation else stored
    layers = QUANTISED_TO[quantise] if quantise else _layer_bits(model)
    layers = Q8_0 if kind == "q8_0" else layers
    return _count_weights(model).scaled(tables=tables / 8, layers=layers / 8)


def file_size(model: ModelFacts, quantise: str | None, kind: str | None = None) -> float:
    header = HEADER_BYTES_PER_TOKEN * model.shape.vocabulary
    return header + repacked_weights(model, quantise, kind).total


def _unreadable(model: ModelFacts) -> Misfit | None:
    if model.format not in FORMATS:
        cause = f"the {model.format} format"
    elif model.architecture not in ARCHITECTURES:
        cause = f"the {model.architecture} architecture"
    else:
        return rules.odd_packing(model)
    return Misfit(
        f"It reads GGUF, and {cause} cannot be repacked as GGUF.",
        is_about_format=model.format not in FORMATS,
    )


def _unheld(model: ModelFacts) -> str:
    if model.format not in ("gptq", "awq"):
        return f"{model.format.upper()}'s weights"
    if model.has_act_order:
        return "weights in act-order"
    if model.quantisation and (group := model.quantisation.group_size) > 0 and group % BLOCK:
        return f"groups of {group}"
    return f"asymmetric {model.bits:g}-bit weights"


def _layer_bits(model: ModelFacts) -> float:
    scheme = model.quantisation
    if scheme is None:
        return model.bits
    if not is_exact(model) or scheme.bits > 4:
        return Q8_0
    return Q4_0 if scheme.symmetric or scheme.bits < 4 else Q5_0


def _count_weights(model: ModelFacts) -> Weights:
    """The shape is a better guide than the files' size, which has codebooks or a vision tower."""
    shape, stored = model.shape, model.weights
    by_size = stored.scaled(tables=1 / DTYPE_BYTES[model.dtype], layers=8 / model.stored_bits)
    if not shape.width or not shape.vocabulary:
        return by_size
    table, queries = shape.vocabulary * shape.width, shape.heads * shape.head_size
    feed_forward = 0 if stored.experts else 3 * shape.feed_forward
    rows = sum(2 * queries + layer.keys + layer.values + feed_forward for layer in shape.layers)
    output = table if stored.output and model.architecture != "gemma2" else 0
    return Weights(table, output, rows * shape.width, by_size.experts)
