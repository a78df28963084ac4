"""What a model needs under Transformers, and under the libraries that build on it."""

from loaders.facts import DTYPE_BYTES, ModelFacts
from loaders.memory import (
    BATCH_LIMIT,
    MIB,
    TORCH_HOST,
    TORCH_ON_GPU,
    Footprint,
    Setup,
    layer_cache,
    tokens_kept,
)

RUNTIME_ON_CPU = 450 * MIB  # Python, torch, Transformers and a tokenizer
EXPANDED_FORMATS = ("compressed-tensors", "fp8")  # they save disk, and on most devices no memory


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    shape, size = model.shape, DTYPE_BYTES[setup.settings["dtype"]]
    keeps_packing = model.quantisation and model.format not in EXPANDED_FORMATS
    weights = model.weights.scaled(
        tables=size / DTYPE_BYTES[model.dtype],
        layers=1 if keeps_packing else 8 * size / model.stored_bits,
    )
    caches = tuple(
        layer_cache(layer, tokens_kept(layer, setup.ctx_size), setup.cache_type)
        for layer in shape.layers
    )
    chunk = min(BATCH_LIMIT, setup.ctx_size)
    activations = size * chunk * (8 * shape.width + 3 * shape.feed_forward)
    # One layer's keys and values are expanded at a time, and repeated for each query head.
    widest = max(layer.keys + layer.values for layer in shape.layers)
    attention = size * setup.ctx_size * (2 * widest + 2 * shape.heads * shape.head_size + chunk)
    working = activations + attention + (TORCH_ON_GPU if setup.on_gpu else 0)
    host = TORCH_HOST if setup.on_gpu else RUNTIME_ON_CPU
    return Footprint(weights, caches, working, host, tables_on_first_gpu=True, streams_layers=True)
