"""The arithmetic that the loaders' memory estimates share. In bytes. Standard library only."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loaders.facts import DTYPE_BYTES, Layer, ModelFacts, Shape, Weights

MIB = 2**20
SLOTS = 8  # caches that an engine keeps, and so replies that run at once
BATCH_LIMIT = 512  # tokens in one forward
EMBEDDING_BATCH = 1024  # the same for an embedding model, unless one input is longer

# For each number. The quantised types add a 16-bit scale to every block.
CACHE_BLOCK = 32
CACHE_BYTES = {"f16": 2.0, "q8": 34 / 32, "q4": 18 / 32, "fp8": 1.0}
STATE_BYTES = 4

TORCH_ON_GPU = 900 * MIB  # CUDA's context, cuBLAS's workspace and the allocator's slack
TORCH_HOST = 1500 * MIB  # in RAM, with the CUDA libraries


@dataclass(frozen=True)
class Packing:
    """What an extension says of a cache type of its own."""

    bytes: float  # for each number, with its share of any scale
    block: int = 1  # a head's size must be a multiple of it

    def suits(self, shape: Shape) -> bool:
        return _has_blocks(shape, self.block)


@dataclass(frozen=True)
class Setup:
    """One way to load a model, apart from which layers go where."""

    ctx_size: int
    cache_type: str
    on_gpu: bool
    settings: Mapping[str, Any]  # the loader's own
    packing: Packing | None = None  # if an extension supplies the cache type

    @property
    def cache_bytes(self) -> float:
        """For each number."""
        return self.packing.bytes if self.packing else CACHE_BYTES[self.cache_type]


@dataclass(frozen=True)
class Footprint:
    """What a loader needs for a setup. The planner shares it out among the devices."""

    weights: Weights  # as loaded
    caches: tuple[float, ...]  # by layer
    working: float  # on each GPU, or in RAM if none is used
    host: float  # in RAM whatever else is: the process and its libraries
    tables_on_first_gpu: bool = False  # or the embedding stays in RAM, and the output goes last
    streams_layers: bool = False  # a layer kept in RAM still runs, and caches, on the first GPU
    slowdowns: tuple[str, ...] = ()  # sentences on what reading so much memory costs in speed


def layer_cache(layer: Layer, tokens: int, keys: str, values: str | None = None) -> float:
    return layer_bytes(layer, tokens, CACHE_BYTES[keys], CACHE_BYTES[values or keys])


def layer_bytes(layer: Layer, tokens: int, per_key: float, per_value: float) -> float:
    per_token = layer.keys * per_key + layer.values * per_value
    return tokens * per_token + SLOTS * layer.state * STATE_BYTES


def tokens_kept(layer: Layer, context: int, batch: int = BATCH_LIMIT) -> int:
    """Each slot keeps its own window, but all slots together hold at most the context."""
    return min(context, layer.window * SLOTS + batch) if layer.window else context


def block_cache_types(shape: Shape) -> tuple[str, ...]:
    return ("f16", "q8", "q4") if _has_blocks(shape, CACHE_BLOCK) else ("f16",)


def _has_blocks(shape: Shape, block: int) -> bool:
    """There are keys and values to cut, and heads are whole blocks."""
    return shape.head_size % block == 0 and any(layer.keys for layer in shape.layers)


def gpu_library_footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """A GPU library on torch that works in 16 bits, 2,048 tokens at a time, as ExLlama does."""
    shape, chunk = model.shape, min(setup.ctx_size, 2048)
    to_16_bits = 2 / DTYPE_BYTES[model.dtype]
    weights = model.weights.scaled(
        tables=to_16_bits, layers=1 if model.quantisation else to_16_bits
    )
    activations = 2 * chunk * (4 * shape.width + 2 * shape.feed_forward)
    working = TORCH_ON_GPU + activations + 2.0 * shape.width * shape.feed_forward
    if setup.settings.get("flash_attention") == "off":
        working += 4 * shape.heads * chunk**2  # the scores, and their softmax
    if setup.cache_type != "f16":  # one layer's cache is expanded at a time
        working += max(layer_cache(layer, setup.ctx_size, "f16") for layer in shape.layers)
    caches = tuple(layer_cache(layer, setup.ctx_size, setup.cache_type) for layer in shape.layers)
    return Footprint(weights, caches, working, TORCH_HOST)
