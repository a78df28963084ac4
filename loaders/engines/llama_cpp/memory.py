"""What a model needs under llama.cpp."""

import math
from dataclasses import replace

from loaders.engines.llama_cpp.repacking import context_limit, repacked_weights
from loaders.engines.llama_cpp.slowdowns import slowdowns
from loaders.facts import Layer, ModelFacts
from loaders.memory import MIB, Footprint, Setup, layer_cache, tokens_kept

RUNTIME = 90 * MIB  # Python, numpy, the library and a vocabulary
RUNTIME_ON_GPU = 350 * MIB  # the driver's context


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    shape, has_flash = model.shape, setup.settings["flash_attention"] == "on"
    values_type = setup.cache_type if has_flash else "f16"
    layers, weights = shape.layers, model.weights
    if model.format != "gguf":
        weights = repacked_weights(model, *map(setup.settings.get, ("quantise", "repack_type")))
    if limit := context_limit(model):
        layers = tuple(replace(layer, window=None) for layer in layers)
        setup = replace(setup, ctx_size=min(setup.ctx_size, limit))
    caches = tuple(
        layer_cache(layer, _cells(layer, setup), setup.cache_type, values_type) for layer in layers
    )
    chunk = min(setup.settings["batch_size"], setup.ctx_size)
    per_token = 4 * (4 * shape.width + 3 * shape.feed_forward) + 2 * setup.ctx_size  # and its mask
    if not has_flash:
        per_token += 4 * shape.heads * setup.ctx_size  # the scores
    working = chunk * per_token + (RUNTIME_ON_GPU if setup.on_gpu else 0)
    return Footprint(weights, caches, working, RUNTIME, slowdowns=slowdowns(shape, weights, setup))


def _cells(layer: Layer, setup: Setup) -> int:
    return math.ceil(tokens_kept(layer, setup.ctx_size, setup.settings["batch_size"]) / 256) * 256
