"""Memory for libraries that unpack a whole layer to multiply by it. Standard library only."""

from dataclasses import replace

from loaders.engines.transformers.memory import footprint
from loaders.facts import DTYPE_BYTES, ModelFacts
from loaders.memory import Footprint, Setup, layer_cache

COPIES = 3  # of the largest layer at once: its codes, those less their zeros, and the weights


def unpacking_footprint(model: ModelFacts, setup: Setup) -> Footprint:
    need, size = footprint(model, setup), DTYPE_BYTES[setup.settings["dtype"]]
    unpacked = COPIES * size * model.shape.width * model.shape.feed_forward
    # Tables that are converted in RAM stay mapped beside their copies.
    is_converted = not setup.on_gpu and setup.settings["dtype"] != model.dtype
    mapped = model.weights.embedding + model.weights.output if is_converted else 0
    return replace(need, working=need.working + unpacked, host=need.host + mapped)


def transformers_4_footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """Its caches keep every token, whatever the window, in the type that it computes in."""
    to_dtype = DTYPE_BYTES[setup.settings["dtype"]] / 2
    caches = (to_dtype * layer_cache(layer, setup.ctx_size, "f16") for layer in model.shape.layers)
    return replace(unpacking_footprint(model, setup), caches=tuple(caches))
