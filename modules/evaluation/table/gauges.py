"""Watches a worker from outside while it is timed: its memory, and what else is at work."""

import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from loaders.hardware import Hardware
from loaders.memory import MIB
from modules.planning.plan import Plan
from modules.planning.system_files import read_text

SAMPLE_SECONDS = 0.2
# What a desktop at rest may take without counting as a rival.
BACKGROUND_CORES, BACKGROUND_SECONDS = 0.5, 1.0
OTHER_REPLIES = "Another model was at work meanwhile, so its times may be too long."
OTHER_PROGRAMS = "Other programs were using the CPU, so its times may be too long."


class Gauges:
    """Enter it before the worker starts, so that the GPUs' free memory is known without it."""

    def __init__(
        self, plan: Plan, probe: Callable[[], Hardware], is_busy: Callable[[], bool]
    ) -> None:
        self.ram_mib = self.vram_mib = 0
        self.pid: int | None = None  # the worker's, once it has loaded
        self._plan, self._probe, self._is_busy = plan, probe, is_busy
        self._had_company = False
        self._own_seconds = 0.0
        self._stopped = threading.Event()
        self._sampler = threading.Thread(target=self._sample_until_stopped, daemon=True)

    def __enter__(self) -> "Gauges":
        self._free_before = self._free_vram()
        self._began, self._busy_before = time.monotonic(), _busy_seconds()
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()

    def finish(self) -> str:
        """While the worker is still there. Returns what disturbed it, if anything did."""
        self._stopped.set()
        self._sampler.join()
        self._sample()
        if self._had_company:
            return OTHER_REPLIES
        threads = self._plan.threads if self._plan.placement.uses_cpu else 1
        spare = max(0, (psutil.cpu_count(logical=False) or 1) - threads) + BACKGROUND_CORES
        others = _busy_seconds() - self._busy_before - self._own_seconds
        allowed = spare * (time.monotonic() - self._began) + BACKGROUND_SECONDS
        return OTHER_PROGRAMS if others > allowed else ""

    def _sample_until_stopped(self) -> None:
        while not self._stopped.wait(SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        self._had_company |= self._is_busy()
        self.vram_mib = max(self.vram_mib, self._free_before - self._free_vram())
        if self.pid:
            with suppress(psutil.Error):
                family = [root := psutil.Process(self.pid), *root.children(recursive=True)]
                self.ram_mib = max(self.ram_mib, sum(map(_peak_bytes, family)) // MIB)
                self._own_seconds = sum(sum(each.cpu_times()[:2]) for each in family)

    def _free_vram(self) -> int:
        """Of whole GPUs, since not every driver says what one process holds."""
        if not (used := self._plan.placement.mib_by_gpu):
            return 0
        return sum(gpu.free_mib for gpu in self._probe().gpus if gpu.id in used)


def _peak_bytes(process: psutil.Process) -> int:
    """Linux and Windows keep a high-water mark. On macOS it is the present size."""
    if mark := re.search(r"VmHWM:\s*(\d+)", read_text(Path(f"/proc/{process.pid}/status"))):
        return int(mark[1]) * 1024
    memory = process.memory_info()
    return int(getattr(memory, "peak_wset", memory.rss))


def _busy_seconds() -> float:
    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0))
