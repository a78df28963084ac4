"""What a model needs under Transformers, and under the libraries that build on it."""

from dataclasses import replace

from loaders.engines.transformers.heap import SETTLED_THRESHOLD
from loaders.engines.transformers.kernels import FAST
from loaders.facts import DTYPE_BYTES, ModelFacts
from loaders.memory import (
    BATCH_LIMIT,
    MIB,
    SLOTS,
    TORCH_HOST,
    TORCH_ON_GPU,
    Footprint,
    Setup,
    layer_bytes,
    tokens_kept,
)

RUNTIME_ON_CPU = 450 * MIB  # Python, torch, Transformers and a tokenizer
EXPANDED_FORMATS = ("compressed-tensors", "fp8")  # they save disk, and no memory
ROUNDED_BITS = {"8bit": 8, "4bit": 4.5}
# Measured: what importing and starting each format's library takes.
LIBRARY_MIB = {"gptq": 200, "awq": 200, "aqlm": 200, "bitsandbytes": 70, "compressed-tensors": 90}
UNPACKING_BYTES = 10  # for each weight of the one matrix that is being unpacked
SCRATCH_BYTES = 3  # likewise, with a fast kernel
# A slot's buffers grow by this share, in whole steps of tokens, and are cut when a step too large.
SPARE_SHARE, STEP = 1 / 32, 16


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    shape, size = model.shape, DTYPE_BYTES[setup.settings["dtype"]]
    keeps_packing = model.quantisation and model.format not in EXPANDED_FORMATS
    weights = model.weights.scaled(
        tables=size / DTYPE_BYTES[model.dtype],
        layers=1 if keeps_packing else 8 * size / model.stored_bits,
    )
    caches = tuple(
        layer_bytes(layer, tokens_kept(layer, setup.ctx_size), setup.cache_bytes, setup.cache_bytes)
        for layer in shape.layers
    )
    chunk = min(BATCH_LIMIT, setup.ctx_size)
    activations = size * chunk * (8 * shape.width + 3 * shape.feed_forward)
    # One layer's keys and values are expanded at a time, and repeated for each query head.
    widest = max(layer.keys + layer.values for layer in shape.layers)
    attention = size * setup.ctx_size * (2 * widest + 2 * shape.heads * shape.head_size + chunk)
    spare = sum(caches) * (SPARE_SHARE + 2 * STEP * SLOTS / setup.ctx_size)
    working = activations + attention + spare + (TORCH_ON_GPU if setup.on_gpu else 0)
    host = TORCH_HOST if setup.on_gpu else RUNTIME_ON_CPU
    return Footprint(weights, caches, working, host, tables_on_first_gpu=True, streams_layers=True)


def own_footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """With what each format's library adds under this loader."""
    need, shape = footprint(model, setup), model.shape
    weights, working, format_ = need.weights, need.working, model.format
    if width := setup.settings.get("quantise"):
        format_, kept = "bitsandbytes", 8 * DTYPE_BYTES[setup.settings["dtype"]]
        weights = weights.scaled(layers=ROUNDED_BITS[width] / kept)
    if format_ in LIBRARY_MIB:
        is_fused = setup.settings.get("kernel") in FAST
        working += (
            (SCRATCH_BYTES if is_fused else UNPACKING_BYTES) * shape.width * shape.feed_forward
        )
    is_4bit = width == "4bit" or (model.format == "bitsandbytes" and model.stored_bits < 8)
    if is_4bit and not setup.on_gpu:  # measured: the heap keeps about one unpacked matrix a layer
        working += len(shape.layers) * min(4 * shape.width * shape.feed_forward, SETTLED_THRESHOLD)
    if setup.settings.get("flash_attention") == "off" and not setup.on_gpu:
        working += 2 * 4 * shape.heads * min(BATCH_LIMIT, setup.ctx_size) * setup.ctx_size
    # peft imports every one of them.
    library = max(LIBRARY_MIB.values()) if "lora" in setup.settings else LIBRARY_MIB.get(format_, 0)
    return replace(need, weights=weights, working=working, host=need.host + library * MIB)
