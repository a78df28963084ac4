"""A worker process, as a backend. If it dies or hangs, this ends each of its requests."""

import itertools
import threading
from collections.abc import Callable, Sequence
from typing import cast
from weakref import WeakSet

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.protocol import Capabilities, Failure, Final
from modules.environments.environment import Environment
from modules.progress import Report
from modules.serving.backend import Events
from modules.serving.prefix_keeper import PrefixKeeper
from modules.serving.watchdog import TICK_SECONDS, Watchdog
from modules.serving.worker_process import KILLED, WorkerProcess, describe_crash, is_fault

UPDATED = "Loadstone's files have changed since it was started. Start it again."
GARBLED = "The model's process sent something that makes no sense, so it was ended. Try again."


class WorkerBackend:
    capabilities: Capabilities

    def __init__(
        self,
        environment: Environment,
        variables: dict[str, str],
        on_crash: Callable[["WorkerBackend", str], None],
    ) -> None:
        self._on_crash = on_crash
        self.keeper: PrefixKeeper | None = None  # if it has a share of the prefix cache
        self._process = WorkerProcess(environment, variables)
        self._lock = threading.Lock()  # over _pending and _ending
        self._pending: dict[int, Events] = {}
        self._unasked: WeakSet[Events] = WeakSet()  # which no user waits for
        self._stopped: WeakSet[Events] = WeakSet()
        self._ending: Failure | None = None
        self._threads = 0
        self._ids = itertools.count(1)
        self._watchdog = Watchdog(self._process.cpu_seconds)
        threading.Thread(target=self._read_events, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def busy(self) -> bool:
        with self._lock:
            return any(each not in self._unasked for each in self._pending.values())

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def own_ram(self) -> int:
        return self._process.own_ram

    @property
    def faulted(self) -> bool:
        """It has ended, and not because someone told it to."""
        return is_fault(self._process.wait(0))

    def repack(self, request: protocol.Repack, report: Report) -> None:
        self._wait_for(request, report)

    def load(self, request: protocol.Load, report: Report) -> None:
        self._threads = request.threads
        self.capabilities = cast(Capabilities, self._wait_for(request, report))

    def check(self) -> str:
        return cast(protocol.Checked, self._wait_for(protocol.Check(), lambda _: None)).verdict

    def render(self, request: protocol.Render) -> protocol.Rendered:
        return cast(protocol.Rendered, self._wait_for(request, lambda _: None))

    def count_tokens(self, texts: Sequence[str]) -> tuple[int, ...]:
        request = protocol.Count(tuple(texts))
        return cast(protocol.Counted, self._wait_for(request, lambda _: None)).tokens

    def tokenise(self, text: str) -> tuple[int, ...]:
        request = protocol.Tokenise(text)
        return cast(protocol.Tokenised, self._wait_for(request, lambda _: None)).tokens

    def spell(self, tokens: Sequence[int]) -> str:
        request = protocol.Spell(tuple(tokens))
        return cast(protocol.Spelt, self._wait_for(request, lambda _: None)).text

    def embed(self, request: protocol.Embed) -> Events:
        return self._submit(request)

    def generate(self, request: protocol.Generate) -> Events:
        events = self._submit(request)
        if self.keeper and request.owner:
            self.keeper.follow(request.owner, events)
        return events

    def tend(self, request: protocol.Tending) -> Events:
        return self._submit(request)

    def use_threads(self, count: int) -> None:
        if count != self._threads:
            self._threads = count
            self._write(0, protocol.Threads(count))

    def close(self) -> None:
        if self.keeper:
            self.keeper.flush(closes=True)
        self._end(Failure("The model was unloaded.", "model_unloaded"))
        self._process.kill()  # it holds nothing else that needs saving

    def _wait_for(self, request: protocol.Request, report: Report) -> protocol.Event:
        for event in self._submit(request):
            if isinstance(event, protocol.Progress):
                report(event)
        return event

    def _submit(self, request: protocol.Request) -> Events:
        request_id = next(self._ids)

        def cancel() -> None:
            if request_id in self._pending:
                self._stopped.add(events)
                self._write(request_id, protocol.Cancel())

        events = Events(cancel)
        with self._lock:
            if self._ending:
                events.put(self._ending)
                return events
            self._pending[request_id] = events
            # Extensions count tokens while reading ahead. A real request holds its model anyway.
            is_chore = isinstance(request, protocol.Count | protocol.Tending)
            if is_chore or getattr(request, "is_ahead", False):
                self._unasked.add(events)
        self._write(request_id, request)
        return events

    def _write(self, request_id: int, request: protocol.Request) -> None:
        self._process.send(protocol.encode(request_id, request))

    def _read_events(self) -> None:
        for line in self._process.lines():
            if problem := self._deliver(line):
                self._crash(problem)
                return
        status = self._process.last_status()
        message = describe_crash(status, list(self._process.log_tail))
        lacked_memory = status == KILLED or "out of memory" in message.lower()
        self._crash(message, "out_of_memory" if lacked_memory else "worker_crashed")

    def _deliver(self, line: bytes) -> str | None:
        """Returns what is wrong with it."""
        try:
            request_id, event = protocol.decode(line)
        except LoadstoneError as error:
            return UPDATED if error.code == protocol.UNKNOWN_LINE else GARBLED
        if not isinstance(event, protocol.Event):
            return GARBLED
        is_held_up = not request_id and isinstance(event, protocol.Fault)
        self._watchdog.hear(cast(protocol.Fault, event).extension if is_held_up else "")
        with self._lock:
            if events := self._pending.get(request_id):
                events.put(event)
                if isinstance(event, Final):
                    del self._pending[request_id]
        return None

    def _watch(self) -> None:
        while not self._process.ended.wait(TICK_SECONDS):
            with self._lock:
                pending = list(self._pending.values())
            is_stopping = any(e in self._stopped and e not in self._unasked for e in pending)
            if problem := self._watchdog.tick(has_work=bool(pending), is_stopping=is_stopping):
                self._crash(problem)

    def _crash(self, message: str, code: str = "worker_crashed") -> None:
        if not self._ending:
            self._on_crash(self, message)  # first, so that a retry finds the manager knowing
            self._end(Failure(message, code))
        self._process.kill()

    def _end(self, failure: Failure) -> None:
        with self._lock:
            self._ending = self._ending or failure
            for events in self._pending.values():
                events.put(self._ending)
            self._pending.clear()
