"""A scripted engine with a clock of its own, which each forward moves by what it would cost."""

from types import SimpleNamespace

from loaders.runtime import pacing, scheduler
from loaders.runtime.speculation import drafting
from tests.support.scripted import ScriptedEngine


class Clock:
    def __init__(self, monkeypatch):
        self.now = 0.0
        for module in (pacing, scheduler, drafting):
            monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=self))

    def __call__(self):
        return self.now


class Clocked(ScriptedEngine):
    def __init__(self, clock=None, *, fixed=0.0, per_token=0.0, **info):
        super().__init__(**{"batch_limit": 512} | info)
        self.clock, self.fixed, self.per_token = clock or SimpleNamespace(now=0), fixed, per_token

    def cost(self, runs):
        return self.fixed + self.per_token * sum(len(run.tokens) for run in runs)

    def forward(self, runs):
        self.clock.now += self.cost(runs)
        return super().forward(runs)
