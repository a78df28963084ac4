"""A server that we launched, as a backend. If it dies or hangs, this ends each of its requests."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import cast

import httpx2

from loaders.errors import LoadstoneError
from loaders.protocol import CHECK_SENTENCE, Delta, Failure, Generate
from loaders.registry import EngineSpec, LoaderSpec
from loaders.sampling import Sampling
from loaders.servers import LOOPBACK, Assignment, ServerSpec
from modules.environments.environment import Environment
from modules.progress import Report
from modules.serving.backend import Backend
from modules.serving.http.backend import UNLOADED, HttpBackend
from modules.serving.servers.assignment import instructions
from modules.serving.servers.log import ServerLog
from modules.serving.servers.process import ServerProcess
from modules.serving.worker_process import is_fault

PULSE_SECONDS = 0.25
LONGEST_START_SECONDS = 3600
HEALTH_SECONDS, ANSWER_SECONDS, MOST_MISSES = 5.0, 30.0, 3
DYING_SECONDS = 10  # from a broken connection to the end of its last process
HUNG = "The model's server no longer passed its health check, so it was stopped."
TOO_SLOW = "The model's server did not start within an hour. `--verbose` shows its log."


class ServerBackend(HttpBackend):
    def __init__(
        self,
        loader: LoaderSpec,
        job: Assignment,
        environment: Environment,
        variables: dict[str, str],
        on_crash: Callable[[Backend, str], None],
    ) -> None:
        engine, server = cast(EngineSpec, loader.engine), cast(ServerSpec, loader.server)
        call, dialect = server.invoke(job), server.dialect(job.settings)
        root = f"http://{LOOPBACK}:{job.port}"
        super().__init__(
            [f"{root}/v1"],
            call.model,
            dialect,
            job.ctx_size,
            key=job.key,
            cache_type=job.cache_type,
        )
        self.capabilities = replace(self.capabilities, slots=call.slots)
        self._health, self._authorisation = root + dialect.health, f"Bearer {job.key}"
        self._on_crash = on_crash
        self._is_up, self._is_over = threading.Event(), threading.Event()
        self._outcome: Failure | None = None
        self._instructions = instructions(loader.id, call.other_nodes, environment.python.parent)
        self._log = ServerLog(f"Starting {loader.id}", server.stages, job.key)
        orders = {
            "module": engine.module,
            "home": loader.home and loader.home.folder,
            "arguments": call.arguments,
            "first": call.first,
        }
        self._process = ServerProcess(
            environment, orders, {**variables, **call.variables}, self._log.add
        )
        threading.Thread(target=self._await_death, daemon=True).start()
        threading.Thread(target=self._watch_health, daemon=True).start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def own_ram(self) -> int:
        return self._process.own_ram

    @property
    def faulted(self) -> bool:
        return is_fault(self._process.wait(0))

    def wait_until_up(self, report: Report) -> None:
        deadline = time.monotonic() + LONGEST_START_SECONDS
        while not self._is_up.is_set():
            report(replace(self._log.progress, notice=self._instructions))
            if time.monotonic() > deadline:
                self.close(Failure(TOO_SLOW, "worker_crashed"))
            if self._is_over.wait(PULSE_SECONDS) and (failure := self._outcome):
                raise LoadstoneError(failure.message, failure.code)
        self.learn_thinking()

    def check(self) -> str:
        """A working model goes on with a sentence that it has just read. A broken one cannot."""
        said, _, rest = CHECK_SENTENCE.partition(" shop ")
        sampling = Sampling(temperature=0, max_tokens=12)
        events = self.generate(Generate((), sampling, text=CHECK_SENTENCE * 3 + said))
        text = "".join(event.text for event in events if isinstance(event, Delta))
        return "sound" if text.split()[:2] == ["shop", rest.split()[0]] else "random"

    def explain(self, failure: Failure) -> Failure:
        """A connection breaks a moment before it is known why."""
        self._is_over.wait(DYING_SECONDS)
        return self._outcome or failure

    def close(self, failure: Failure | None = None) -> None:
        self._end(failure or UNLOADED)
        self._process.stop()

    def _end(self, failure: Failure) -> None:
        self._outcome = self._outcome or failure
        self._is_over.set()
        super().close(self._outcome)

    def _crash(self, failure: Failure) -> None:
        if not self._outcome:
            # First, so that a retry finds the manager knowing.
            self._on_crash(self, failure.message)
        self.close(failure)

    def _await_death(self) -> None:
        self._crash(self._log.failure(self._process.wait() or 0))

    def _watch_health(self) -> None:
        headers = {"Authorization": self._authorisation, "Connection": "close"}
        # It has no TLS, and reading the certificates takes long.
        with httpx2.Client(headers=headers, trust_env=False, verify=False) as client:
            misses = 0
            while not self._is_over.wait(HEALTH_SECONDS if self._is_up.is_set() else PULSE_SECONDS):
                misses += self._is_up.is_set()
                with suppress(httpx2.HTTPError):
                    if client.get(self._health, timeout=ANSWER_SECONDS).is_success:
                        misses = 0
                        self._log.forget_causes()
                        self._is_up.set()
                if misses == MOST_MISSES:
                    self._crash(Failure(HUNG, "worker_crashed"))
