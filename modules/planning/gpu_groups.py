"""Which GPUs a model may use, and the order in which their combinations are tried."""

from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.hardware import Gpu, Hardware
from modules.planning.options import Options

SMALLEST_SECOND_GPU_MIB = 3072  # below it, one that only drives a screen


def allowed_gpus(hardware: Hardware, options: Options) -> tuple[Gpu, ...]:
    if options.get("gpu_layers") == 0:
        return ()
    if not (split := options.get("gpu_split")):
        return hardware.gpus
    if len(split) > len(hardware.gpus):
        message = f"gpu_split names {len(split)} GPUs, and the machine has {len(hardware.gpus)}."
        raise LoadstoneError(message, "invalid_request")
    limits = zip(hardware.gpus, split, strict=False)
    return tuple(
        replace(g, free_mib=min(g.free_mib, round(gib * 1024))) for g, gib in limits if gib
    )


def groups_of(gpus: tuple[Gpu, ...], as_given: bool) -> list[tuple[Gpu, ...]]:
    """Each fast GPU alone, then ever more of them together; then the same with slow ones."""
    if as_given:
        return [gpus]
    useful = [gpu for gpu in gpus if gpu.vram_mib >= SMALLEST_SECOND_GPU_MIB]
    ordered = sorted(useful or gpus, key=lambda gpu: (gpu.has_slow_fp16, -gpu.free_mib))
    together = (ordered[:count] for count in range(2, len(ordered) + 1))
    groups = [(gpu,) for gpu in ordered] + [
        tuple(g for g in gpus if g in each) for each in together
    ]
    return sorted(groups, key=lambda group: any(gpu.has_slow_fp16 for gpu in group))
