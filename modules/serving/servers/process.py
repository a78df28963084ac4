"""A server's processes, under a keeper that outlives the app just long enough to end them."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, cast

from loaders import lending
from modules.environments.environment import Environment
from modules.locks import share
from modules.serving.servers import keeper
from modules.serving.worker_process import QUIET, own_ram

ORDERS = "LOADSTONE_SERVER"  # a process's variables, unlike its arguments, are hidden from others
_START = f"import loaders.runtime.server as server; server.main({ORDERS!r})"


class ServerProcess:
    def __init__(
        self,
        environment: Environment,
        orders: Mapping[str, Any],
        variables: Mapping[str, str],
        on_line: Callable[[str], None],
    ) -> None:
        self._release_environment = share(environment.lock)
        inherited = QUIET | {"DO_NOT_TRACK": "1"} | dict(os.environ) | environment.variables()
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", keeper.__file__, *environment.command(_START)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**inherited, **lending.offer(), **variables, ORDERS: json.dumps(orders)},
            text=True,  # which also ends a line where a progress bar redraws itself
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # Ctrl+C is for the app, which then stops it in order
        )
        self._ended = threading.Event()
        self._reader = threading.Thread(target=self._read, args=(on_line,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._clear_up, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._keeper.pid

    @property
    def own_ram(self) -> int:
        return own_ram(self._keeper.pid, with_children=True)

    def wait(self, seconds: float | None = None) -> int | None:
        """Its status, once every process has gone and all its output is read."""
        if not self._ended.wait(seconds):
            return None
        status = self._keeper.returncode
        return keeper.SIGNALLED - status if 0 < status - keeper.SIGNALLED < signal.NSIG else status

    def stop(self) -> None:
        cast(IO[str], self._keeper.stdin).close()
        self.wait(60)  # a process that is stuck in a driver cannot be hurried

    def _read(self, on_line: Callable[[str], None]) -> None:
        with cast(IO[str], self._keeper.stdout) as output:
            for line in output:
                on_line(line)

    def _clear_up(self) -> None:
        self._keeper.wait()
        if sys.platform != "win32":  # in case the keeper itself was killed
            with suppress(OSError):
                os.killpg(self._keeper.pid, signal.SIGKILL)
        self._reader.join(2)
        cast(IO[str], self._keeper.stdin).close()
        self._release_environment()
        self._ended.set()
