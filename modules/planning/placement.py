"""Shares a loader's footprint out among the devices."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loaders.hardware import Gpu, Hardware
from loaders.memory import MIB, Footprint

USABLE_SHARE = 0.97  # of free memory, since estimates and desktops both vary


@dataclass(frozen=True)
class DeviceUse:
    """In MiB."""

    gpu: Gpu | None  # or the CPU
    layers: int
    weights: int
    cache: int
    working: int
    free: int

    @property
    def name(self) -> str:
        return self.gpu.name if self.gpu else "CPU"

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.working

    @property
    def fits(self) -> bool:
        return self.total <= USABLE_SHARE * self.free


@dataclass(frozen=True)
class Placement:
    gpus: tuple[DeviceUse, ...]
    ram: DeviceUse
    cpu_experts: int = 0  # the first layers, whose experts alone are in RAM

    @property
    def uses_cpu(self) -> bool:
        return bool(self.ram.layers or self.cpu_experts)

    @property
    def devices(self) -> tuple[DeviceUse, ...]:
        """Those that compute. RAM is needed even when the CPU is not among them."""
        return (*self.gpus, self.ram) if self.uses_cpu else self.gpus

    @property
    def mib_by_gpu(self) -> dict[str, int]:
        return {use.gpu.id: use.total for use in self.gpus if use.gpu}

    @property
    def missing_mib(self) -> float:
        return sum(max(0, use.total - USABLE_SHARE * use.free) for use in (*self.gpus, self.ram))

    @property
    def fits(self) -> bool:
        return not self.missing_mib

    @property
    def gpus_have_room(self) -> bool:
        """Between them, give or take the rounding to MiB."""
        return sum(use.total - USABLE_SHARE * use.free - 2 for use in self.gpus) <= 0


def place(
    need: Footprint, hardware: Hardware, gpus: Sequence[Gpu], cpu_layers: int, cpu_experts: int
) -> Placement:
    """The first `cpu_layers` stay in RAM, and the rest go to the GPUs by their room."""
    weights, count = need.weights, len(need.caches)
    if not gpus:
        ram = use_of(
            None, count, weights.total, sum(need.caches), need.working + need.host, hardware
        )
        return Placement((), ram)

    def layer_weights(layers: range) -> float:
        with_experts = len(range(max(layers.start, cpu_experts), layers.stop))
        return (weights.dense * len(layers) + weights.experts * with_experts) / count

    tables, cached_in_ram = [0.0] * len(gpus), sum(need.caches[:cpu_layers])
    if need.tables_on_first_gpu:
        tables[0] = weights.embedding + weights.output
    else:
        tables[-1] = weights.output or weights.embedding
    borrowed = [0.0] * len(gpus)
    if need.streams_layers and cpu_layers:
        tables[0] += (weights.dense + weights.experts) / count
        borrowed[0], cached_in_ram = cached_in_ram, 0
    rooms = [
        gpu.free_mib * MIB - need.working - tables[i] - borrowed[i] for i, gpu in enumerate(gpus)
    ]
    costs = [layer_weights(range(i, i + 1)) + need.caches[i] for i in range(cpu_layers, count)]
    edges = [cpu_layers + edge for edge in _cut(costs, rooms)]
    uses = []
    for gpu, table, extra, (start, end) in zip(
        gpus, tables, borrowed, itertools.pairwise(edges), strict=True
    ):
        held, cache = table + layer_weights(range(start, end)), extra + sum(need.caches[start:end])
        uses.append(use_of(gpu, end - start, held, cache, need.working, hardware))
    in_ram = weights.dense + weights.experts - layer_weights(range(cpu_layers, count))
    in_ram += 0 if need.tables_on_first_gpu else weights.embedding
    ram = use_of(None, cpu_layers, in_ram, cached_in_ram, need.host, hardware)
    if gpus[0].vendor == "apple":  # the GPU's memory is part of the RAM
        ram = replace(ram, free=max(0, hardware.ram_mib - uses[0].total))
    return Placement(tuple(uses), ram, cpu_experts if weights.experts else 0)


def _cut(costs: list[float], rooms: list[float]) -> list[int]:
    """The edges of consecutive runs of `costs`, one for each room and in proportion to it."""
    totals = [0, *itertools.accumulate(costs)]
    shares = list(itertools.accumulate(max(room, 1) for room in rooms))
    targets = (totals[-1] * share / shares[-1] for share in shares[:-1])
    inner = (min(range(len(totals)), key=lambda i: abs(totals[i] - target)) for target in targets)
    return [0, *inner, len(costs)]


def use_of(
    gpu: Gpu | None, layers: int, weights: float, cache: float, working: float, hardware: Hardware
) -> DeviceUse:
    free = gpu.free_mib if gpu else hardware.free_ram_mib
    return DeviceUse(
        gpu, layers, round(weights / MIB), round(cache / MIB), round(working / MIB), free
    )
