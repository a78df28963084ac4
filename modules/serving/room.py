"""Says how much of the machine is left for one more model, and which others must go. Pure."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from loaders.hardware import Hardware
from loaders.memory import MIB
from modules.planning.plan import Plan
from modules.serving.loaded import Loaded

T = TypeVar("T")


@dataclass(frozen=True)
class Claim:
    """What a loaded model has of the machine, in MiB."""

    by_gpu: Mapping[str, int]
    ram: int  # that the system counts as taken
    unseen_ram: int  # mapped weights and untouched cache: counted as free, though it needs them

    @staticmethod
    def of(loaded: Loaded) -> "Claim":
        placements = [loaded.plan.placement]
        placements += [loaded.draft.plan.placement] if loaded.draft else []
        by_gpu = sum((Counter(each.mib_by_gpu) for each in placements), Counter[str]())
        ram, planned = loaded.backend.own_ram // MIB, sum(each.ram.total for each in placements)
        return Claim(by_gpu, ram, max(0, planned - ram))


def left(hardware: Hardware, leaving: Iterable[Claim], staying: Iterable[Claim] = ()) -> Hardware:
    """The machine as a new model would find it."""
    gpus, ram = hardware.gpus, hardware.free_ram_mib
    for claim in leaving:
        gpus = tuple(
            replace(gpu, free_mib=min(gpu.vram_mib, gpu.free_mib + claim.by_gpu.get(gpu.id, 0)))
            for gpu in gpus
        )
        ram = min(hardware.ram_mib, ram + claim.ram)
    ram -= sum(claim.unseen_ram for claim in staying)
    return replace(hardware, gpus=gpus, free_ram_mib=max(0, ram))


def emptied(hardware: Hardware) -> Hardware:
    """With no other program on it."""
    gpus = tuple(replace(gpu, free_mib=gpu.vram_mib) for gpu in hardware.gpus)
    return replace(hardware, gpus=gpus, free_ram_mib=hardware.ram_mib)


def takes_memory(plan: Plan | None) -> bool:
    return bool(plan and any(use.total for use in (*plan.placement.gpus, plan.placement.ram)))


def takes_cores(plan: Plan | None) -> bool:
    return bool(
        plan and takes_memory(plan) and (plan.placement.uses_cpu or not plan.placement.gpus)
    )


def answer_alike(one: Plan, other: Plan) -> bool:
    """Whether they do the same arithmetic. A GPU's twin will do in its place."""

    def essence(plan: Plan) -> tuple[object, ...]:
        layers = [(use.name, use.layers) for use in (*plan.placement.gpus, plan.placement.ram)]
        return plan.loader.id, plan.repack, plan.ctx_size, plan.cache_type, plan.settings, layers

    return essence(one) == essence(other)


def fewest(candidates: Sequence[T], suffice: Callable[[Sequence[T]], bool]) -> Sequence[T] | None:
    """Those that must go, sparing the later ones first. None if even all would not suffice."""
    if suffice([]):
        return []
    if not suffice(leaving := candidates):
        return None
    for spared in reversed(candidates):
        if (others := [each for each in leaving if each is not spared]) and suffice(others):
            leaving = others
    return leaving
