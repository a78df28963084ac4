"""The real manager and planner on a machine that exists only as figures, with no worker."""

import threading
from dataclasses import dataclass, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.memory import MIB
from loaders.registry import find_loaders
from modules.library.inspection import Model
from modules.planning.placement import DeviceUse, Placement
from modules.planning.planner import rank_plans
from modules.serving.advisor import Advice
from modules.serving.launcher import Launcher
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager
from tests.support.models import LLAMA_8B, described

SPECS = [spec for spec in find_loaders() if spec.id == "llama.cpp"]


def model(name, config=LLAMA_8B, **facts):
    """About 17 GiB, unless `config` says otherwise. One named "remote" takes none."""
    return Model(name, Path(name), replace(described(config), **facts))


class PretendBackend:
    def __init__(self, name, plan, on_crash):
        self.name, self.plan, self.threads, self._on_crash = name, plan, plan.threads, on_crash
        self.own_ram = plan.placement.ram.total * MIB // 2  # the rest is mapped
        self.replies, self.is_open, self.lost_replies = [], True, 0

    @property
    def busy(self):
        return bool(self.replies)

    def use_threads(self, count):
        self.threads = count

    def close(self):
        self.is_open, self.lost_replies = False, self.lost_replies + len(self.replies)

    def crash(self):
        self.is_open = False
        self._on_crash(self, "It stopped unexpectedly.")


@dataclass(frozen=True)
class PretendLauncher(Launcher):
    def start(self, model, given, launch, report, on_crash):
        site = self.advisor
        plan = site.advise(model, given, self.probe()).loadable()[0]
        if model.name in site.greedy and site.in_memory:
            plan = replace(plan, ctx_size=plan.ctx_size // 2)
        site.backends.append(backend := launch.hold(PretendBackend(model.name, plan, on_crash)))
        ram = sum(each.plan.placement.ram.total for each in site.backends if each.is_open)
        site.peak_ram = max(site.peak_ram, ram)
        while model.name in site.stalled:
            launch.check()
            threading.Event().wait(0.002)
        if model.name == "broken":
            raise LoadstoneError("Its weights are damaged.", "model_damaged")
        return Loaded(model, given, plan, backend, {})


class Site:
    def __init__(self, hardware):
        self.hardware, self.backends, self.peak_ram = hardware, [], 0
        self.stalled = set()  # their loads go no further for now
        self.greedy = set()  # they need more than was thought, and beside another get less context
        self.manager = ModelManager(PretendLauncher(self, self.probe))
        self._rankings = {}

    @property
    def loads(self):
        return [each.name for each in self.backends]

    @property
    def in_memory(self):
        return sorted(each.name for each in self.backends if each.is_open)

    def probe(self):
        live, whole = [each for each in self.backends if each.is_open], self.hardware

        def taken(gpu):
            return sum(each.plan.placement.mib_by_gpu.get(gpu.id, 0) for each in live)

        gpus = tuple(replace(gpu, free_mib=gpu.vram_mib - taken(gpu)) for gpu in whole.gpus)
        ram = whole.free_ram_mib - sum(each.own_ram // MIB for each in live)
        return replace(whole, gpus=gpus, free_ram_mib=ram)

    def advise(self, model, given, hardware):
        key = model.name, str(given), hardware
        if key not in self._rankings:
            self._rankings[key] = rank_plans(
                replace(model.facts, embeds=False), hardware, given, SPECS
            )
        ranking = self._rankings[key]
        if model.name == "remote":
            nowhere = Placement((), DeviceUse(None, 0, 0, 0, 0, 0))
            ranking = replace(ranking, plans=(replace(ranking.plans[0], placement=nowhere),))
        return Advice(model, hardware, given, {}, ranking)

    def ask(self, model=None, is_abandoned=lambda: False):
        with self.manager.using(model, is_abandoned) as loaded:
            return loaded

    def begin_reply(self, model=None):
        """It runs until the result's `replies` is cleared."""
        with self.manager.using(model) as loaded:
            loaded.backend.replies.append(object())
            return loaded.backend

    def wait_is_shown(self, text):
        return any(each.progress and text in each.progress.stage for each in self.manager.statuses)
