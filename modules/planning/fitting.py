"""Fits one loader's way of running a model into memory, giving up as little as it can.

In order it gives up: the cache type, as far as its `Ladder` goes, context, staying on one GPU, a
mixture's experts, whole layers. It never changes what the user set.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from loaders.facts import ModelFacts
from loaders.hardware import Gpu, Hardware
from loaders.memory import Setup
from loaders.registry import Fit, LoaderSpec
from modules.planning.caches import Caches, Chooser, Ladder
from modules.planning.options import CONTEXT_LIMIT, Options
from modules.planning.placement import Placement, place
from modules.planning.servers import place_evenly

DEFAULT_CONTEXT = 8192
SHORTEST_CONTEXT = 2048
CONTEXT_STEP = 256
LONGEST_CONTEXT = 2**20  # where a model states none


@dataclass(frozen=True)
class Target:
    """GPUs that a loader would run on, perhaps none, and what its spec says of them."""

    gpus: tuple[Gpu, ...]
    fit: Fit
    ladder: Ladder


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
    choose: Chooser

    def caches(self, fit: Fit) -> Caches:
        return Caches(self.spec, self.model, fit.cache_types)

    def target(self, gpus: tuple[Gpu, ...], fit: Fit) -> Target:
        if chosen := self.options.get("cache_type"):
            return Target(gpus, fit, Ladder((chosen,)))
        return Target(gpus, fit, self.caches(fit).ladder(self.choose))

    def longest_context(self, fit: Fit) -> int:
        made_for = fit.stretched_context or self.model.trained_context or LONGEST_CONTEXT
        return min(made_for, fit.context_limit or made_for, CONTEXT_LIMIT)

    def wanted_context(self, fit: Fit) -> int:
        longest = self.longest_context(fit)
        usual = longest if self.spec.at_address else min(longest, DEFAULT_CONTEXT)
        return int(self.options.get("ctx_size", usual))

    def best(self, targets: list[Target]) -> Attempt:
        """`targets` come best first. If nothing fits, the most frugal attempt."""
        for attempt in self._attempts(targets):
            if attempt.placement.fits:
                break
        return attempt

    def largest_context(self, attempt: Attempt) -> int:
        """With the same devices and cache type. 0 if none fits."""
        longest = self.longest_context(attempt.target.fit)
        sizes = range(CONTEXT_STEP, longest + CONTEXT_STEP, CONTEXT_STEP)  # the last may be past it
        layers, experts = attempt.placement.ram.layers, attempt.placement.cpu_experts

        def overflows(size: int) -> bool:
            setup = replace(attempt.setup, ctx_size=min(size, longest))
            return not self._attempt(attempt.target, setup, layers, experts).placement.fits

        fitting = bisect.bisect_left(sizes, True, key=overflows)
        return min(sizes[fitting - 1], longest) if fitting else 0

    def _attempts(self, targets: list[Target]) -> Iterator[Attempt]:
        count, asked = len(self.model.shape.layers), self.options.get("gpu_layers", -1)
        layers = max(0, count - asked) if asked > 0 else 0
        experts = min(self.options.get("cpu_experts", 0), count)
        for _, group in itertools.groupby(targets, key=_kind):
            ladders = [[(each, setup) for setup in self._setups(each)] for each in group]
            for target, setup in filter(None, itertools.chain(*itertools.zip_longest(*ladders))):
                yield self._attempt(target, setup, layers, experts)
        gpus = targets[0].gpus
        if gpus and gpus[0].vendor != "apple" and self.spec.offload_worth:  # Apple has one memory
            can_choose = "cpu_experts" in self.spec.settings and "cpu_experts" not in self.options
            if can_choose and self.model.weights.experts:
                yield from self._offloaded(targets, [(layers, n) for n in range(1, count + 1)])
                experts = count
            if "gpu_layers" not in self.options:
                yield from self._offloaded(targets, [(n, experts) for n in range(1, count + 1)])

    def _offloaded(self, targets: list[Target], steps: list[tuple[int, int]]) -> Iterator[Attempt]:
        """For each context, the GPUs that leave the least in RAM. A step is (layers, experts)."""
        ladders = []
        for target in targets:
            # What is in RAM is slow, so a larger cache type does not come back.
            setups = list(self._setups(target))
            ladders.append([(target, s) for s in setups if s.cache_type == setups[-1].cache_type])
        for rung in zip(*ladders, strict=False):
            tries = (self._relieved(target, setup, steps) for target, setup in rung)
            if relieved := list(filter(None, tries)):
                yield min(relieved, key=lambda attempt: attempt.placement.ram.weights)

    def _relieved(
        self, target: Target, setup: Setup, steps: list[tuple[int, int]]
    ) -> Attempt | None:
        """At the first step where each GPU holds its part. Sharing out need not be even."""

        def has_room(step: tuple[int, int]) -> bool:
            return self._attempt(target, setup, *step).placement.gpus_have_room

        first = bisect.bisect_left(steps, True, key=has_room)
        tries = (self._attempt(target, setup, *step) for step in steps[first:])
        return next((each for each in tries if all(use.fits for use in each.placement.gpus)), None)

    def _setups(self, target: Target) -> Iterator[Setup]:
        fit, gpus = target.fit, target.gpus
        own = {name: self.options[name] for name in self.spec.settings if name in self.options}
        context, settings = self.wanted_context(fit), {**fit.defaults, **own}
        for name in target.ladder.types:
            coded = self.caches(fit).coded(name)
            setup = Setup(context, name, bool(gpus), settings, coded.packing if coded else None)
            yield setup
        while setup.ctx_size > SHORTEST_CONTEXT and "ctx_size" not in self.options:
            yield (setup := replace(setup, ctx_size=max(setup.ctx_size // 2, SHORTEST_CONTEXT)))

    def _attempt(self, target: Target, setup: Setup, layers: int, experts: int) -> Attempt:
        need = self.spec.footprint(self.model, setup)
        if self.spec.server and target.gpus:
            even = place_evenly(need, self.model, self.hardware, target.gpus, self.options)
            return Attempt(target, setup, even)
        return Attempt(target, setup, place(need, self.hardware, target.gpus, layers, experts))


def _kind(target: Target) -> tuple[int, bool]:
    """Targets of one kind are as good as each other, so all are tried before giving anything up."""
    return len(target.gpus), any(gpu.has_slow_fp16 for gpu in target.gpus)
