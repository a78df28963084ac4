"""What planning does differently for an engine that is a server: every GPU gets an equal share."""

import math
from collections.abc import Sequence
from dataclasses import replace

from loaders.facts import ModelFacts
from loaders.hardware import Gpu, Hardware
from loaders.memory import Footprint
from loaders.servers import Layout, cache_heads, layout_of
from loaders.settings import listed
from modules.planning.options import Options
from modules.planning.placement import Placement, use_of

FILLED_SHARE = 0.92  # of free memory, for throughput
NEARLY_AS_FREE = 0.8
NOT_A_SERVER = "It is not built for throughput, as a serving engine is."


def place_evenly(
    need: Footprint, model: ModelFacts, hardware: Hardware, gpus: Sequence[Gpu], options: Options
) -> Placement:
    """This machine's part. The other nodes are taken to be like it."""
    layout, count = layout_of(model, len(gpus), options.get("nodes", 1)), len(need.caches)
    part = math.ceil(count / layout.stages) / count  # of the fullest stage
    weights = need.weights
    tables = weights.embedding + weights.output
    if layout.stages > 1:  # the first has one, and the last the other
        tables = max(weights.embedding, weights.output)
    held = (tables + (weights.dense + weights.experts) * part) / layout.tensor
    cache = sum(need.caches) * part / min(layout.tensor, *cache_heads(model))
    worth = [len(range(index, count, layout.gpus)) for index in range(len(gpus))]  # in layers
    uses = [
        use_of(gpu, layers, held, cache, need.working, hardware)
        for gpu, layers in zip(gpus, worth, strict=True)
    ]
    if options.get("throughput"):
        spare = max(0, min(int(FILLED_SHARE * use.free) - use.total for use in uses))
        uses = [replace(use, cache=use.cache + spare) for use in uses]
    return Placement(tuple(uses), use_of(None, 0, 0, 0, need.host * len(gpus), hardware))


def wants_all_gpus(options: Options) -> bool:
    return bool(options.get("throughput")) or options.get("nodes", 1) > 1


def alike(gpus: Sequence[Gpu]) -> tuple[Gpu, ...]:
    """The one with the most room, and those of its kind that are nearly as free."""
    best = max(gpus, key=lambda gpu: gpu.free_mib)
    least = NEARLY_AS_FREE * best.free_mib
    return tuple(gpu for gpu in gpus if gpu.name == best.name and gpu.free_mib >= least)


def describe_layout(layout: Layout) -> list[str]:
    cuts = [f"each layer is shared by {layout.tensor} GPUs (tensor parallel)"] * (layout.tensor > 1)
    cuts += [f"the layers run in {layout.stages} stages (pipeline parallel)"] * (layout.stages > 1)
    where = f"{layout.gpus} GPUs"
    if layout.nodes > 1:
        where += f" in {layout.nodes} machines, each taken to be like this one"
    return [f"It uses {where}: {listed(cuts)}."] if cuts else []
