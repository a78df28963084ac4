"""What a model needs under llama.cpp."""

import math
from dataclasses import replace

from loaders.facts import DTYPE_BYTES, Layer, ModelFacts, Weights
from loaders.memory import BATCH_LIMIT, MIB, Footprint, Setup, layer_cache, tokens_kept

RUNTIME = 90 * MIB  # Python, numpy, the library and a vocabulary
RUNTIME_ON_GPU = 350 * MIB  # the driver's context
Q4_0, Q5_0, Q8_0 = 4.5, 5.5, 8.5  # bits for each weight


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    shape, has_flash = model.shape, setup.settings["flash_attention"] == "on"
    values_type = setup.cache_type if has_flash else "f16"
    layers = shape.layers
    if model.format != "gguf" and not model.architecture.startswith("gemma"):
        layers = tuple(replace(layer, window=None) for layer in layers)  # it has none for those
    caches = tuple(
        layer_cache(layer, _cells(layer, setup.ctx_size), setup.cache_type, values_type)
        for layer in layers
    )
    chunk = min(BATCH_LIMIT, setup.ctx_size)
    per_token = 4 * (4 * shape.width + 3 * shape.feed_forward) + 2 * setup.ctx_size  # and its mask
    if not has_flash:
        per_token += 4 * shape.heads * setup.ctx_size  # the scores
    working = chunk * per_token + (RUNTIME_ON_GPU if setup.on_gpu else 0)
    return Footprint(_as_gguf(model), caches, working, RUNTIME)


def repacks_exactly(model: ModelFacts) -> bool:
    scheme = model.quantisation
    if scheme is None:
        return True
    if model.format not in ("gptq", "awq") or model.has_act_order:
        return False
    whole_blocks = scheme.group_size < 0 or scheme.group_size % 32 == 0
    return whole_blocks and (scheme.bits <= 4 or (scheme.bits == 8 and scheme.symmetric))


def _as_gguf(model: ModelFacts) -> Weights:
    scheme = model.quantisation
    if model.format == "gguf" or scheme is None:
        return model.weights
    bits = Q8_0
    if repacks_exactly(model) and scheme.bits <= 4:
        bits = Q4_0 if scheme.symmetric or scheme.bits < 4 else Q5_0
    tables = Q8_0 / (8 * DTYPE_BYTES[model.dtype])
    return model.weights.scaled(tables=tables, layers=bits / scheme.stored_bits)


def _cells(layer: Layer, context: int) -> int:
    return math.ceil(tokens_kept(layer, context) / 256) * 256
