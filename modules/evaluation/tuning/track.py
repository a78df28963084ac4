"""Times plans in private workers. Two stay loaded if both fit, and otherwise they take turns."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import cast

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.evaluation.runner import Task, fresh_worker
from modules.evaluation.table.measure import wait_for_quiet
from modules.evaluation.tuning.judging import Speed
from modules.evaluation.tuning.workload import Workload
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.serving.crowding import TAKEN, measure_usage
from modules.serving.loaded import Started
from modules.serving.manager import ModelManager
from modules.serving.room import answer_alike, takes_cores


@dataclass(frozen=True, eq=False)
class Entrant:
    settings: Options  # in which it differs from the defaults
    plan: Plan
    options: Options  # that load it, whatever is tuned already


class Track:
    def __init__(
        self, manager: ModelManager, model: Model, task: Task, say: Callable[[str], None]
    ) -> None:
        self._manager, self._model, self._task, self._say = manager, model, task, say
        self._workers: dict[Entrant, tuple[Started, ExitStack]] = {}
        self._timings = 0

    def begin(self, first: Entrant) -> Workload:
        worker = self._open(first)
        wait_for_quiet(self._manager, self._report)
        self._say("Reading a chat")
        self._workload = Workload.sized_for(worker, on_gpu=bool(first.plan.placement.gpus))
        return self._workload

    def time(self, entrant: Entrant) -> Speed | None:
        """None if it did not have the machine to itself."""
        if entrant not in self._workers:
            worker = self._open(entrant)
            self._say("Reading a chat")
            self._workload.prepare(worker)
        worker, self._timings = self._workers[entrant][0], self._timings + 1
        wait_for_quiet(self._manager, self._report)
        was_serving = self._manager.is_serving
        began, before = time.monotonic(), measure_usage([worker.pid])
        speed = self._workload.time(worker, self._timings)
        after = measure_usage([worker.pid])
        free = after.cores_free_since(before, time.monotonic() - began)
        needed = min(entrant.plan.threads if takes_cores(entrant.plan) else 1, after.cpus)
        return None if was_serving or self._manager.is_serving or free + TAKEN < needed else speed

    def keep_only(self, kept: Entrant | None) -> None:
        for entrant in [each for each in self._workers if each is not kept]:
            self._workers.pop(entrant)[1].close()

    def _open(self, entrant: Entrant) -> Started:
        stack, manager = ExitStack(), self._manager
        try:
            worker = fresh_worker(manager, self._model, entrant.options, self._task, self._report)
            loaded = stack.enter_context(worker)
        except LoadstoneError as error:
            if error.code != "does_not_fit" or not self._workers:
                raise
            self.keep_only(None)
            return self._open(entrant)
        self._workers[entrant] = cast(Started, loaded.backend), stack
        if loaded.warnings or not answer_alike(loaded.plan, entrant.plan):
            causes = *loaded.warnings, *loaded.passed_over.values(), "The free memory has changed."
            raise LoadstoneError(causes[0])
        return self._workers[entrant][0]

    def _report(self, progress: Progress) -> None:
        self._say(progress.stage)
