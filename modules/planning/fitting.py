"""Fits one loader's way of running a model into memory, giving up as little as it can.

In order it gives up: the 16-bit cache, context, staying on one GPU, a mixture's experts, whole
layers. It never changes what the user set.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loaders.facts import ModelFacts
from loaders.hardware import Gpu, Hardware
from loaders.memory import Setup
from loaders.registry import Fit, LoaderSpec
from modules.planning.options import Options
from modules.planning.placement import Placement, place

DEFAULT_CONTEXT = 8192
SHORTEST_CONTEXT = 2048
CONTEXT_STEP = 256
LONGEST_CONTEXT = 2**20  # where a model states none


@dataclass(frozen=True)
class Target:
    """GPUs that a loader would run on, perhaps none, and what its spec says of them."""

    gpus: tuple[Gpu, ...]
    fit: Fit


@dataclass(frozen=True)
class Attempt:
    target: Target
    setup: Setup
    placement: Placement


@dataclass(frozen=True)
class Fitter:
    spec: LoaderSpec
    model: ModelFacts
    hardware: Hardware
    options: Options

    @property
    def wanted_context(self) -> int:
        usual = min(self.model.trained_context or DEFAULT_CONTEXT, DEFAULT_CONTEXT)
        return int(self.options.get("ctx_size", usual))

    def best(self, targets: list[Target]) -> Attempt:
        """`targets` begin with single GPUs and end with the most. If nothing fits, the least."""
        for attempt in self._attempts(targets):
            if attempt.placement.fits:
                break
        return attempt

    def largest_context(self, attempt: Attempt) -> int:
        """With the same devices and cache type. 0 if none fits."""
        longest = self.model.trained_context or LONGEST_CONTEXT
        sizes = [*range(CONTEXT_STEP, longest, CONTEXT_STEP), longest]
        layers, experts = attempt.placement.ram.layers, attempt.placement.cpu_experts

        def overflows(size: int) -> bool:
            setup = replace(attempt.setup, ctx_size=size)
            return not self._attempt(attempt.target, setup, layers, experts).placement.fits

        fitting = bisect.bisect_left(sizes, True, key=overflows)
        return sizes[fitting - 1] if fitting else 0

    def _attempts(self, targets: list[Target]) -> Iterator[Attempt]:
        count, asked = len(self.model.shape.layers), self.options.get("gpu_layers", -1)
        layers = max(0, count - asked) if asked > 0 else 0
        experts = min(self.options.get("cpu_experts", 0), count)
        for _, group in itertools.groupby(targets, key=lambda target: len(target.gpus)):
            alike = [
                [(each, setup) for setup in self._setups(each.fit, each.gpus)] for each in group
            ]
            for target, setup in filter(None, itertools.chain(*itertools.zip_longest(*alike))):
                yield self._attempt(target, setup, layers, experts)
        widest = targets[-1]
        shares_ram = any(gpu.vendor == "apple" for gpu in widest.gpus)
        if not widest.gpus or shares_ram or not self.spec.offload_worth:
            return
        # What is in RAM is slow, so the 16-bit cache does not come back.
        setups = list(self._setups(widest.fit, widest.gpus))
        setups = [setup for setup in setups if setup.cache_type == setups[-1].cache_type]
        can_choose = "cpu_experts" in self.spec.settings and "cpu_experts" not in self.options
        if can_choose and self.model.weights.experts:
            for setup, experts_ in itertools.product(setups, range(1, count + 1)):
                yield self._attempt(widest, setup, layers, experts_)
            experts = count
        if "gpu_layers" not in self.options:
            for setup in setups:
                tries = (self._attempt(widest, setup, n, experts) for n in range(1, count + 1))
                relieved = (each for each in tries if all(g.fits for g in each.placement.gpus))
                yield from itertools.islice(relieved, 1)

    def _setups(self, fit: Fit, gpus: tuple[Gpu, ...]) -> Iterator[Setup]:
        own = {name: self.options[name] for name in self.spec.settings if name in self.options}
        cache_type = self.options.get("cache_type", "f16")
        setup = Setup(self.wanted_context, cache_type, bool(gpus), {**fit.defaults, **own})
        yield setup
        smaller = next((each for each in ("q8", "fp8") if each in fit.cache_types), None)
        if smaller and "cache_type" not in self.options:
            yield (setup := replace(setup, cache_type=smaller))
        while setup.ctx_size > SHORTEST_CONTEXT and "ctx_size" not in self.options:
            yield (setup := replace(setup, ctx_size=max(setup.ctx_size // 2, SHORTEST_CONTEXT)))

    def _attempt(self, target: Target, setup: Setup, layers: int, experts: int) -> Attempt:
        need = self.spec.footprint(self.model, setup)
        return Attempt(target, setup, place(need, self.hardware, target.gpus, layers, experts))
