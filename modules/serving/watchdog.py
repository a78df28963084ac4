"""Tells a worker that has hung from one that is slow.

A slow one computes, and says so after each step. One that has stalled uses no processor, or stays
in one call to an extension. Time is counted in ticks, so a machine's sleep counts for nothing.
"""

from collections.abc import Callable

TICK_SECONDS = 1.0
# In ticks. Someone who has pressed Stop is given an end sooner.
LONGEST_STALL, LONGEST_STALL_AFTER_STOP = 120, 20
LONGEST_STEP, LONGEST_STEP_AFTER_STOP = 3600, 120
LEAST_CPU_SECONDS = 0.05  # which its pulse alone does not take in the longest stall

_ENDED = "so the model's process was ended."


class Watchdog:
    def __init__(self, cpu_seconds: Callable[[], float | None]) -> None:
        self._cpu_seconds, self._cpu_then = cpu_seconds, 0.0
        self._silent = self._stalled = self._stopping = 0  # ticks
        self._extension = ""

    def hear(self, extension: str = "") -> None:
        """A line has come. It may only name the extension that is holding the worker up."""
        self._extension = extension
        if not extension:
            self._silent = self._stalled = self._stopping = 0

    def tick(self, *, has_work: bool, is_stopping: bool) -> str | None:
        """Returns why the worker must be ended."""
        if not has_work:
            self.hear()
            return None
        self._silent += 1
        self._stopping += is_stopping
        is_working = self._silent == 1 or (not self._extension and self._has_computed())
        self._stalled = 0 if is_working else self._stalled + 1
        if self._stalled >= (LONGEST_STALL_AFTER_STOP if is_stopping else LONGEST_STALL):
            if name := self._extension:
                return f"The extension {name} did not return, {_ENDED} Mend it, or turn it off."
            return f"The model had stopped doing anything, {_ENDED} Try again."
        if self._silent >= LONGEST_STEP or self._stopping >= LONGEST_STEP_AFTER_STOP:
            return f"The model was stuck in one step, {_ENDED} Try again, or try another loader."
        return None

    def _has_computed(self) -> bool:
        if (now := self._cpu_seconds()) is None:
            return True
        if has_computed := abs(now - self._cpu_then) >= LEAST_CPU_SECONDS:  # less, as a child ends
            self._cpu_then = now
        return has_computed
