"""The app's end of a worker process. If the worker dies, this ends each of its requests."""

import itertools
import logging
import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, cast
from weakref import WeakSet

import psutil

from loaders import lending, protocol
from loaders.protocol import Capabilities, Failure, Final
from modules.environments.environment import Environment
from modules.locks import share
from modules.progress import Report
from modules.serving.backend import Events
from modules.serving.prefix_keeper import PrefixKeeper

LOG_TAIL_LINES = 12
KILLED, HUNG_UP = -9, -1  # Windows has no names for these signals
UPDATED = "Loadstone's files have changed since it was started. Start it again."
_START = "import loaders.runtime.worker as worker; worker.main()"
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}

log = logging.getLogger("loadstone.worker")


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
        self._release_environment = share(environment.lock)
        self._process = subprocess.Popen(
            environment.command(_START),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=QUIET | dict(os.environ) | lending.offer() | environment.variables() | variables,
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._lock = threading.Lock()  # over _pending and _ending
        self._pending: dict[int, Events] = {}
        self._unasked: WeakSet[Events] = WeakSet()  # which no user waits for
        self._ending: Failure | None = None
        self._threads = 0
        self._ids = itertools.count(1)
        self._log_tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)
        self._log_reader = threading.Thread(target=self._drain_log, daemon=True)
        self._log_reader.start()
        threading.Thread(target=self._read_events, daemon=True).start()

    @property
    def busy(self) -> bool:
        with self._lock:
            return any(each not in self._unasked for each in self._pending.values())

    @property
    def computes(self) -> bool:
        """Its threads are at work, if only on reading ahead."""
        return bool(self._pending)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def own_ram(self) -> int:
        try:
            memory = psutil.Process(self._process.pid).memory_info()
        except psutil.Error:
            return 0
        return int(memory.rss - getattr(memory, "shared", 0))  # mapped files count as free already

    @property
    def faulted(self) -> bool:
        """It has ended, and not because someone told it to."""
        return is_fault(self._process.poll())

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
        self._process.wait()

    def _wait_for(self, request: protocol.Request, report: Report) -> protocol.Event:
        for event in self._submit(request):
            if isinstance(event, protocol.Progress):
                report(event)
        return event

    def _submit(self, request: protocol.Request) -> Events:
        request_id = next(self._ids)

        def cancel() -> None:
            if request_id in self._pending:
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
        with suppress(OSError, ValueError):  # a dead worker is noticed by _read_events
            self._input.write(protocol.encode(request_id, request))  # one write is never split
            self._input.flush()

    def _read_events(self) -> None:
        with cast(IO[bytes], self._process.stdout) as output, suppress(ValueError):
            for line in output:
                try:
                    request_id, event = protocol.decode(line)
                except (KeyError, TypeError):  # a kind or a field that this process never heard of
                    self._on_crash(self, UPDATED)
                    self._end(Failure(UPDATED, "worker_crashed"))
                    self._process.kill()
                    break
                with self._lock:
                    if events := self._pending.get(request_id):
                        events.put(event)
                        if isinstance(event, Final):
                            del self._pending[request_id]
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._process.kill()  # if it is still there, it has stopped making sense
        with suppress(OSError):
            self._input.close()
        self._log_reader.join(2)
        if not self._ending:
            status = self._process.wait()
            message = describe_crash(status, list(self._log_tail))
            lacked_memory = status == KILLED or "out of memory" in message.lower()
            self._on_crash(self, message)  # first, so that a retry finds the manager knowing
            self._end(Failure(message, "out_of_memory" if lacked_memory else "worker_crashed"))

    def _drain_log(self) -> None:
        with cast(IO[bytes], self._process.stderr) as errors:
            for data in errors:
                if line := data.decode(errors="replace").rstrip():
                    self._log_tail.append(line[:300])
                    log.debug("%s", line)

    def _end(self, failure: Failure) -> None:
        with self._lock:
            self._ending = self._ending or failure
            for events in self._pending.values():
                events.put(self._ending)
            self._pending.clear()
            self._release_environment()


def is_fault(status: int | None) -> bool:
    return bool(status) and status not in (KILLED, HUNG_UP, -signal.SIGTERM)


def describe_crash(status: int, tail: list[str]) -> str:
    cause = f"exit status {status}"
    if status == KILLED:
        cause = "killed, which often means that memory ran out"
    elif status < 0:
        cause = signal.strsignal(-status) or cause
    ending = " Its log ends:\n" + "\n".join(tail) if tail else ""
    return f"The model's process stopped unexpectedly ({cause}).{ending}"
