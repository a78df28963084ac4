"""Says how much of the machine is left for one more model, and whether that is enough."""

from collections.abc import Sequence
from dataclasses import replace

from loaders.hardware import Hardware
from loaders.memory import MIB
from modules.planning.plan import Plan
from modules.serving.launcher import Loaded


def without(hardware: Hardware, leaving: Sequence[Loaded]) -> Hardware:
    """The machine, with those models' memory counted as free."""
    for loaded in leaving:
        held = loaded.plan.placement.mib_by_gpu
        gpus = tuple(
            replace(gpu, free_mib=min(gpu.vram_mib, gpu.free_mib + held.get(gpu.id, 0)))
            for gpu in hardware.gpus
        )
        ram = min(hardware.ram_mib, hardware.free_ram_mib + loaded.backend.own_ram // MIB)
        hardware = replace(hardware, gpus=gpus, free_ram_mib=ram)
    return hardware


def beside(hardware: Hardware, staying: Sequence[Loaded]) -> Hardware:
    """The system counts mapped weights and untouched cache as free, but those models need them."""
    unseen = (each.plan.placement.ram.total - each.backend.own_ram // MIB for each in staying)
    free = hardware.free_ram_mib - sum(max(0, size) for size in unseen)
    return replace(hardware, free_ram_mib=max(0, free))


def is_nearly_as_good(shared: Plan, alone: Plan) -> bool:
    """A smaller cache type or half the context will do. Other weights or the CPU's speed won't."""
    return (
        shared.fits
        and (shared.loader.id, shared.repack) == (alone.loader.id, alone.repack)
        and shared.placement.ram.layers <= alone.placement.ram.layers
        and shared.placement.cpu_experts <= alone.placement.cpu_experts
        and 2 * shared.ctx_size >= alone.ctx_size
    )
