"""Owns the residents: counts their users, shares the cores among them, and frees those that go.

A resident is listed until its memory is free. Nothing slow happens under the lock, so a request
for one model never waits for what another is doing.
"""

import threading
import time
from collections.abc import Callable, Sequence

from modules.planning.probe import measure_ram
from modules.serving import room
from modules.serving.crowding import Crowding
from modules.serving.resident import Resident

LEAST_FREE_MIB = 256
WATCH_SECONDS = 0.1
CALM_WATCH_SECONDS = 0.5


class Pool:
    def __init__(
        self, idle_seconds: Callable[[], float | None], own: Callable[[], Resident | None]
    ) -> None:
        self.lock = threading.RLock()
        self.residents: tuple[Resident, ...] = ()  # replaced whole, so any thread may read it
        self.cores = 1
        self.crowding = Crowding()
        self._idle_seconds, self._own = idle_seconds, own
        self._is_watched = False
        self._sharing = threading.Lock()
        self._stirred = threading.Event()

    @property
    def in_memory(self) -> list[Resident]:
        return [each for each in self.residents if each.loaded and room.takes_memory(each.plan)]

    def add(self, resident: Resident) -> None:
        with self.lock:
            self.residents += (resident,)
            if not self._is_watched:
                self._is_watched = True
                threading.Thread(target=self._watch, daemon=True).start()

    def hold(self, resident: Resident) -> Resident:
        """It is not evicted until `let_go`."""
        with self.lock:
            resident.holders, resident.used_at = resident.holders + 1, time.monotonic()
        self._stirred.set()
        return resident

    def let_go(self, resident: Resident, *, stops_load: bool = False) -> None:
        """A load that has begun goes on, or a client with a short timeout would never get it."""
        with self.lock:
            resident.holders, resident.used_at = resident.holders - 1, time.monotonic()
            if resident.holders or resident.loaded or (resident.plan and not stops_load):
                return
            resident.end()
        self._free(resident)

    def dismiss(self, residents: Sequence[Resident]) -> None:
        """At once: their unfinished replies fail."""
        with self.lock:
            for resident in residents:
                resident.end()
        for resident in residents:
            self._free(resident)

    def evict(self, residents: Sequence[Resident]) -> bool:
        """All of them, or none if one is busy. Either way they take no new request."""
        with self.lock:
            for resident in residents:
                resident.is_draining = True
            if any(resident.busy for resident in residents):
                return False
        self.dismiss(residents)
        return True

    def end_draining(self) -> None:
        with self.lock:
            for resident in self.residents:
                resident.is_draining = False

    def sweep(self) -> None:
        """Frees those that have ended, and the retired ones whose replies have."""
        with self.lock:
            spent = [r for r in self.residents if r.has_ended or (r.is_retired and not r.busy)]
        self.dismiss(spent)

    def share_cores(self) -> None:
        """Threads that outnumber the cores crawl. An idle model has what it would get if busy."""
        with self._sharing:
            computing = [each for each in self.residents if room.takes_cores(each.plan)]
            working = {each for each in computing if each.busy or not each.loaded}
            loads = [each.loaded for each in computing if each.loaded]
            pids = [pid for each in loads if (pid := getattr(each.backend, "pid", None))]
            self.crowding.watch(pids, sum(each.plan.threads for each in loads if each.backend.busy))
            left = self.crowding.cores_left
            for resident in computing:
                if loaded := resident.loaded:
                    rivals = sum(not resident.takes_turns_with(each) for each in working)
                    threads = loaded.plan.threads
                    cores = self.cores if rivals else threads
                    share = max(1, min(cores, left or cores) // (rivals + 1))
                    loaded.backend.use_threads(min(threads, share))

    def _free(self, resident: Resident) -> None:
        resident.launch.cancel()  # which closes its backend
        with self.lock:
            self.residents = tuple(each for each in self.residents if each is not resident)

    def _watch(self) -> None:
        while True:
            self._end_unwanted()
            self.sweep()
            self.share_cores()
            with self.lock:
                if not self.residents:
                    self._is_watched = False
                    return
            self._stirred.clear()
            if not any(each.busy for each in self.residents):
                self._stirred.wait(CALM_WATCH_SECONDS - WATCH_SECONDS)
            time.sleep(WATCH_SECONDS)

    def _end_unwanted(self) -> None:
        """Those past the idle timeout, and one more if other programs have left too little RAM."""
        is_short = len(self.in_memory) > 1 and measure_ram()[1] < LEAST_FREE_MIB
        now, limit = time.monotonic(), self._idle_seconds()
        with self.lock:
            for resident in sorted(self.in_memory, key=lambda each: each.used_at):
                if resident.busy:
                    resident.used_at = now
                elif limit is not None and now - resident.used_at > limit:
                    resident.end()
                elif is_short and resident is not self._own():
                    resident.end()
                    is_short = False
