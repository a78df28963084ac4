"""Tells one worker what to do with its caches. It writes a chat's only when told to, from here."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from dataclasses import replace

from loaders.protocol import ForgetCaches, KeepCaches, Tending, WriteCaches
from modules.serving.backend import Events

QUIET_SECONDS = 2.0  # after a chat's request, so that a run of them is written once
LAST_WRITE_SECONDS = 10.0  # that an unload waits for the disk


class PrefixKeeper:
    def __init__(
        self, submit: Callable[[Tending], Events], key: str, is_stored: Callable[[str], bool]
    ) -> None:
        self.key, self._submit, self._is_stored = key, submit, is_stored
        self._terms = KeepCaches()
        self._lock = threading.Lock()  # over _timers
        self._timers: dict[str, threading.Timer | None] = {}  # by chat, the latest last
        self._flushing = threading.Lock()  # so that nobody ends a worker while another waits for it
        self._is_closed = False

    def allow(self, terms: KeepCaches) -> None:
        if terms != self._terms:
            self._terms = terms
            self._submit(terms)

    def limit(self, budget: int) -> None:
        ram = min(budget, self._terms.ram_bytes)
        self.allow(replace(self._terms, ram_bytes=ram, disk_bytes=budget))

    def follow(self, owner: str, events: Events) -> None:
        """A saved chat's request, whose cache is written once the chat has been quiet."""
        self._set_timer(owner, None)
        timer = threading.Timer(QUIET_SECONDS, self._write, [[owner]])
        events.ended.add_done_callback(lambda _: self._set_timer(owner, timer))

    def forget(self, request: ForgetCaches) -> None:
        self._submit(request)

    def forget_all(self) -> None:
        with self._lock:
            owners = ["", *self._timers]
        for owner in owners:
            self._submit(ForgetCaches(owner, spares_slot=True))

    def flush(self, *, closes: bool = False) -> None:
        """Returns when the disk has every chat's cache, or has been too slow."""
        with self._flushing:
            with self._lock:
                owners = [] if self._is_closed else list(reversed(self._timers))
                self._is_closed |= closes
                for timer in filter(None, self._timers.values()):
                    timer.cancel()
            if owners:
                wait([self._write(owners, is_last=True).ended], LAST_WRITE_SECONDS)

    def shed(self) -> None:
        """Returns when its copies in RAM are gone. It makes none until it is allowed to again."""
        if self._terms.ram_bytes:
            self.flush()
            self._terms = replace(self._terms, ram_bytes=0)
            wait([self._submit(self._terms).ended], LAST_WRITE_SECONDS)

    def _set_timer(self, owner: str, timer: threading.Timer | None) -> None:
        with self._lock:
            if earlier := self._timers.pop(owner, None):
                earlier.cancel()
            self._timers[owner] = timer
            if timer and not self._is_closed:
                timer.daemon = True
                timer.start()

    def _write(self, owners: list[str], *, is_last: bool = False) -> Events:
        """A chat may have been deleted as its reply began, or by another Loadstone."""
        stored = tuple(filter(self._is_stored, owners))
        for owner in set(owners).difference(stored):
            self._submit(ForgetCaches(owner))
        return self._submit(WriteCaches(stored, is_last))
