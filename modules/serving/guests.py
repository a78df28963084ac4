"""Owns the models that are loaded beside the main one, each in a worker of its own.

A guest stays for the next question. It leaves when it has been idle for long or memory is short.
While several models compute they share the cores, since threads that outnumber them crawl.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.probe import measure_ram
from modules.progress import Cancelled
from modules.serving.backend import Backend
from modules.serving.launcher import Launch, Launcher, Loaded

IDLE_SECONDS = 300
LEAST_FREE_MIB = 256
WATCH_SECONDS = 0.1


@dataclass(eq=False)
class Guest:
    model: Model
    threads: int  # when it has the machine to itself
    launch: Launch = field(default_factory=Launch)
    settled: threading.Event = field(default_factory=threading.Event)  # its load has ended
    loaded: Loaded | None = None
    failure: Exception | None = None
    users: int = 1  # replies that are being prepared
    used_at: float = field(default_factory=time.monotonic)

    @property
    def busy(self) -> bool:
        return bool(self.users or (self.loaded and self.loaded.backend.busy))


class Guests:
    """`join` and `admit` each reserve a guest, which must then be passed to `using`."""

    def __init__(self, launcher: Launcher, host: Callable[[], Loaded | None]) -> None:
        self._launcher, self._host = launcher, host
        self._guests: dict[Path, Guest] = {}
        self._lock = threading.RLock()
        self._cores = 1
        self._crashes: dict[Path, str] = {}  # that no reply was there to report

    @property
    def loaded(self) -> list[Loaded]:
        return [guest.loaded for guest in list(self._guests.values()) if guest.loaded]

    @property
    def busy(self) -> bool:
        return any(guest.busy for guest in list(self._guests.values()))

    def join(self, model: Model) -> Guest | None:
        with self._lock:
            if guest := self._guests.get(model.path):
                guest.users += 1
            return guest

    def admit(self, model: Model, options: Options, hardware: Hardware, threads: int) -> Guest:
        """Starts to load it into what is free of `hardware`."""
        with self._lock:
            self._cores = hardware.cpu_cores
            self._guests[model.path] = guest = Guest(model, threads)
            options = {**options, "threads": min(threads, self._share_cores())}
        threading.Thread(target=self._load, args=(guest, options, hardware), daemon=True).start()
        threading.Thread(target=self._watch, args=(guest,), daemon=True).start()
        return guest

    @contextmanager
    def using(self, guest: Guest, is_abandoned: Callable[[], bool]) -> Iterator[Loaded]:
        try:
            while not guest.settled.wait(0.02):
                if is_abandoned():
                    raise Cancelled("The request")
            if not guest.loaded:
                raise guest.failure or Cancelled("Loading")
            self._share_cores()
            crash = filter(None, [self._crashes.pop(guest.model.path, "")])
            yield replace(guest.loaded, warnings=(*guest.loaded.warnings, *crash))
        finally:
            with self._lock:
                guest.users, guest.used_at = guest.users - 1, time.monotonic()
                if not (guest.users or guest.loaded):  # nobody wants it any more
                    self._dismiss(guest)

    def dismiss(self, path: Path | None = None) -> None:
        """The guest at that path, or all. Their unfinished replies fail."""
        for guest in list(self._guests.values()):
            if path in (None, guest.model.path):
                self._dismiss(guest)

    def _load(self, guest: Guest, options: Options, hardware: Hardware) -> None:
        def crashed(backend: Backend, problem: str) -> None:
            if guest.loaded and guest.loaded.backend is backend:
                logging.warning("%s: %s", guest.model.name, problem)
                if not guest.busy:
                    cause = problem.partition(" Its log")[0]
                    self._crashes[guest.model.path] = f"{cause} It was loaded again."
                self._forget(guest)

        launcher, launch = replace(self._launcher, probe=lambda: hardware), guest.launch
        try:
            loaded = launcher.start(guest.model, options, launch, lambda _: launch.check(), crashed)
            launch.check()
            guest.loaded = loaded
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("Loading failed")
            guest.failure = error
            self._dismiss(guest)
        finally:
            guest.settled.set()

    def _watch(self, guest: Guest) -> None:
        pause = WATCH_SECONDS
        while self._guests.get(guest.model.path) is guest:
            with self._lock:
                self._share_cores()
                if guest.busy:
                    guest.used_at, pause = time.monotonic(), WATCH_SECONDS
                elif _has_outstayed(guest):
                    self._dismiss(guest)
                else:
                    pause = 5 * WATCH_SECONDS
            time.sleep(pause)

    def _share_cores(self) -> int:
        """Returns each model's share. The main one's is ready whether or not it is replying."""
        with self._lock:
            host, guests = self._host(), list(self._guests.values())
            working = sum(guest.busy for guest in guests)
            for_guests = max(1, self._cores // max(1, working + bool(host and host.backend.busy)))
            if host:
                share = max(1, self._cores // (working + 1)) if working else host.plan.threads
                host.backend.use_threads(min(host.plan.threads, share))
            for guest in guests:
                if guest.loaded:
                    guest.loaded.backend.use_threads(min(guest.threads, for_guests))
            return for_guests

    def _dismiss(self, guest: Guest) -> None:
        self._forget(guest)
        guest.launch.cancel()  # which closes its worker

    def _forget(self, guest: Guest) -> None:
        with self._lock:
            if self._guests.get(guest.model.path) is guest:
                del self._guests[guest.model.path]
            self._share_cores()


def _has_outstayed(guest: Guest) -> bool:
    return time.monotonic() - guest.used_at > IDLE_SECONDS or measure_ram()[1] < LEAST_FREE_MIB
