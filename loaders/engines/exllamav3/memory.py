"""The size of ExLlamaV3's cache, for the plan and the engine alike. Standard library only."""

from dataclasses import replace

from loaders.facts import ModelFacts
from loaders.memory import Footprint, Setup, gpu_library_footprint

PAGE = 256  # tokens
SLOTS = 4  # each can leave most of a page unused, and has two rows of any recurrent state


def cache_tokens(context: int) -> int:
    """Enough whole pages, however the slots share the context out."""
    return (context + SLOTS * (PAGE - 1)) // PAGE * PAGE


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    return gpu_library_footprint(model, replace(setup, ctx_size=cache_tokens(setup.ctx_size)))
