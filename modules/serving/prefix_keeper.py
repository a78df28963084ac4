"""Tells one worker what to do with its caches. It writes a chat's only when told to, from here."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from loaders.errors import LoadstoneError
from loaders.protocol import ForgetCaches, KeepCaches, Tending, WriteCaches
from modules.serving.backend import Events

QUIET_SECONDS = 2.0  # after a chat's request, so that a run of them is written once
SETTLED_SECONDS = 300.0  # after which the user has probably left that chat
LAST_WRITE_SECONDS = 10.0  # that an unload waits for the disk


class Tendable(Protocol):
    @property
    def busy(self) -> bool: ...

    def tend(self, request: Tending) -> Events: ...


class PrefixKeeper:
    def __init__(self, worker: Tendable, key: str, is_stored: Callable[[str], bool]) -> None:
        self.key, self._worker, self._is_stored = key, worker, is_stored
        self._submit = worker.tend
        self._terms = KeepCaches()
        self._lock = threading.Lock()  # over _timers
        self._timers: dict[str, list[threading.Timer]] = {}  # by chat, the latest last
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
        self._set_timers(owner, [])
        quiet, settled = WriteCaches((owner,)), WriteCaches((owner,), is_settled=True)
        timers = [
            threading.Timer(QUIET_SECONDS, self._write, [quiet]),
            threading.Timer(SETTLED_SECONDS, self._write, [settled]),
        ]
        events.ended.add_done_callback(lambda _: self._set_timers(owner, timers))

    def forget(self, request: ForgetCaches) -> None:
        self._submit(request)

    def forget_all(self) -> None:
        with self._lock:
            owners = ["", *self._timers]
        for owner in owners:
            self._submit(ForgetCaches(owner, spares_slot=True))

    def flush(self, *, closes: bool = False) -> None:
        """Returns when the disk has every chat's cache, or has been too slow.

        A worker does nothing else while it waits for the disk, so one that goes on replying won't.
        """
        with self._flushing:
            with self._lock:
                owners = () if self._is_closed else tuple(reversed(self._timers))
                self._is_closed |= closes
            for owner in reversed(owners) if closes else ():
                self._set_timers(owner, [])
            request = WriteCaches(owners, closes or not self._worker.busy, is_settled=True)
            if owners and (events := self._write(request)):
                wait([events.ended], LAST_WRITE_SECONDS)

    def shed(self) -> None:
        """Returns when its copies in RAM are gone. It makes none until it is allowed to again."""
        if self._terms.ram_bytes:
            self.flush()
            self._terms = replace(self._terms, ram_bytes=0)
            wait([self._submit(self._terms).ended], LAST_WRITE_SECONDS)

    def _set_timers(self, owner: str, timers: list[threading.Timer]) -> None:
        with self._lock:
            for earlier in self._timers.pop(owner, []):
                earlier.cancel()
            self._timers[owner] = timers
            for timer in () if self._is_closed else timers:
                timer.daemon = True
                timer.start()

    def _write(self, request: WriteCaches) -> Events | None:
        """A chat may have been deleted as its reply began, or by another Loadstone."""
        with suppress(LoadstoneError):  # a database that fails must not keep a model loaded
            stored = tuple(filter(self._is_stored, request.owners))
            for owner in set(request.owners).difference(stored):
                self._submit(ForgetCaches(owner))
            return self._submit(replace(request, owners=stored))
        return None
