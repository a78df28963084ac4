"""A worker's process and its pipes. Nothing here waits long for a worker that is stuck."""

import logging
import os
import queue
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import IO, cast

import psutil

from loaders import lending
from modules.environments.environment import Environment
from modules.locks import share

LOG_TAIL_LINES = 12
KILLED, HUNG_UP = -9, -1  # Windows has no names for these signals
DYING_SECONDS = 60  # a process that is stuck in a driver cannot be hurried
QUIET = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
_START = "import loaders.runtime.worker as worker; worker.main()"

log = logging.getLogger("loadstone.worker")


class WorkerProcess:
    def __init__(self, environment: Environment, variables: dict[str, str]) -> None:
        self.log_tail: deque[str] = deque(maxlen=LOG_TAIL_LINES)
        self.ended = threading.Event()
        self._release_environment = share(environment.lock)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        inherited = QUIET | dict(os.environ) | lending.offer() | environment.variables()
        started: Future[subprocess.Popen[bytes]] = Future()
        arguments = environment.command(_START), inherited | variables, started
        threading.Thread(target=self._start_and_feed, args=arguments, daemon=True).start()
        self._process = started.result()
        self.pid = self._process.pid
        self._log_reader = threading.Thread(target=self._drain_log, daemon=True)
        self._log_reader.start()

    @property
    def own_ram(self) -> int:
        # On Windows, an environment's Python only starts the real one.
        return own_ram(self.pid, with_children=psutil.WINDOWS)

    def cpu_seconds(self) -> float | None:
        """With those of its compilers. None while it waits for a disk, or if that is not known."""
        with suppress(psutil.Error):
            if (process := psutil.Process(self.pid)).status() != psutil.STATUS_DISK_SLEEP:
                family = process, *process.children(recursive=True)
                return float(sum(sum(each.cpu_times()[:4]) for each in family))
        return None

    def send(self, line: bytes) -> None:
        self._outbox.put(line)

    def lines(self) -> Iterator[bytes]:
        """Without a last one that its death cut short."""
        with cast(IO[bytes], self._process.stdout) as output:
            yield from (line for line in output if line.endswith(b"\n"))

    def wait(self, seconds: float) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def last_status(self) -> int:
        """Once its lines have ended. Its log is then whole."""
        status = self.wait(5)
        self._log_reader.join(2)
        return KILLED if status is None else status

    def kill(self) -> None:
        self._process.kill()
        self.wait(DYING_SECONDS)
        self._release_environment()
        self._outbox.put(b"")
        self.ended.set()

    def _start_and_feed(
        self, command: list[str], env: dict[str, str], started: "Future[subprocess.Popen[bytes]]"
    ) -> None:
        """One thread does both, since on Linux a worker ends with the thread that started it."""
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)
        except (OSError, ValueError) as error:
            self._release_environment()
            started.set_exception(error)
            return
        started.set_result(process)
        # A dead worker is noticed by the reader of its lines.
        with suppress(OSError), cast(IO[bytes], process.stdin) as requests:
            while line := self._outbox.get():
                requests.write(line)
                requests.flush()
        self.ended.wait()

    def _drain_log(self) -> None:
        with cast(IO[bytes], self._process.stderr) as errors:
            for data in errors:
                if line := data.decode(errors="replace").rstrip():
                    self.log_tail.append(line[:300])
                    log.debug("%s", line)


def own_ram(pid: int, *, with_children: bool) -> int:
    total = 0
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        for each in (process, *(process.children(recursive=True) if with_children else ())):
            memory = each.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)  # mapped files count as free already
    return total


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
