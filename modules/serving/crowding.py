"""Notices that other programs have taken cores from the workers, and that they have given them up.

A model's threads wait for each other hundreds of times a token, and spin while they wait. So one
that has to share a core holds up all the rest, and fewer threads are many times faster.
"""

import math
import os
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass

import psutil

WINDOW_SECONDS = 0.28  # the system counts in hundredths of a second
# Shares of a core. A browser at work takes less, and the gap keeps it from flapping.
TAKEN, GIVEN_UP = 0.5, 0.35
# What the app may spend on passing replies on. Beyond it, as when it hashes a model, it is a rival.
APP_SHARE = 0.3
# A program of low priority fills any core that is left, and only taking that back shows it.
RETRY_SECONDS = 30


@dataclass(frozen=True)
class Usage:
    cpus: int  # that this process may run on
    busy_seconds: float  # of those, so far
    own_seconds: dict[int, float]  # by each worker's process id
    app_seconds: float

    def cores_free_since(self, before: "Usage", seconds: float) -> float:
        """Those that the workers had, and those that nobody used."""
        own = sum(self.own_seconds.values()) - sum(before.own_seconds.values())
        own += min(self.app_seconds - before.app_seconds, APP_SHARE * seconds)
        return self.cpus - (self.busy_seconds - before.busy_seconds - own) / seconds


def measure_usage(pids: Collection[int]) -> Usage:
    cpus = psutil.cpu_times(percpu=True)
    # A container may show only its own, numbered afresh.
    if hasattr(os, "sched_getaffinity") and max(allowed := os.sched_getaffinity(0)) < len(cpus):
        cpus = [cpus[number] for number in allowed]
    own = {}
    for pid in pids:
        with suppress(psutil.Error):
            family = [worker := psutil.Process(pid)]
            # On Windows, an environment's Python only starts the real one.
            family += worker.children() if psutil.WINDOWS else []
            own[pid] = sum(sum(each.cpu_times()[:2]) for each in family)
    busy = sum(each.user + each.system + getattr(each, "nice", 0) for each in cpus)
    return Usage(len(cpus), busy, own, time.process_time())


class Crowding:
    def __init__(
        self,
        measure: Callable[[Collection[int]], Usage] = measure_usage,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.cores_left: int | None = None  # None while the workers can have all of them
        self._measure, self._clock = measure, clock
        self._before: Usage | None = None
        self._began = self._lowered = -math.inf
        self._wanted = 0  # the fewest cores, at any time in this window

    def watch(self, pids: Collection[int], wanted: int) -> None:
        """`wanted` is the busy workers' threads. Others are welcome to any cores beyond those."""
        now = self._clock()
        if self.cores_left is None and not wanted:
            self._before = None
            return
        self._wanted = min(self._wanted, wanted)
        if self._before and now - self._began < WINDOW_SECONDS:
            return
        before, usage = self._before, self._measure(pids)
        if before and usage.own_seconds and before.own_seconds.keys() == usage.own_seconds.keys():
            self._judge(usage.cpus, usage.cores_free_since(before, now - self._began), now)
        self._before, self._began, self._wanted = usage, now, wanted

    def _judge(self, cpus: int, free: float, now: float) -> None:
        left = self.cores_left or cpus
        if (fewer := max(1, math.floor(free + TAKEN))) < min(left, self._wanted):
            left, self._lowered = fewer, now
        elif now - self._lowered > RETRY_SECONDS:
            left = cpus
        else:
            left = max(left, math.floor(free + GIVEN_UP))
        self.cores_left = left if left < cpus else None
