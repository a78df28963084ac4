"""Makes room for a resident and loads it, with the plan that it would have had alone.

Models that take memory load one at a time, in the order asked, since the machine cannot be
measured while one is half loaded. Nobody is evicted until all who must go are idle.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from loaders.settings import listed
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Report
from modules.serving import room
from modules.serving.backend import Backend
from modules.serving.launcher import Launcher
from modules.serving.loaded import Loaded
from modules.serving.pool import Pool
from modules.serving.prefix_cache import PrefixCache
from modules.serving.resident import POLL_SECONDS, Resident
from modules.serving.survey import Survey


class Admission:
    def __init__(self, pool: Pool, launcher: Launcher, prefixes: PrefixCache | None) -> None:
        self._pool, self._launcher, self._prefixes = pool, launcher, prefixes
        self._queue: list[Resident] = []  # the first has the turn

    @property
    def is_loading(self) -> bool:
        """Whether a model that takes memory is on its way in."""
        return bool(self._queue)

    def check(self, model: Model, options: Options) -> Plan:
        """Raises if it has gone, if no loader takes it, or if no eviction would make it fit."""
        if gone := next((file for file in model.files if not os.path.exists(file)), None):
            gone = gone if os.path.exists(model.path) else model.path
            message = f"{gone} is no longer there. Put it back, or load another model."
            raise LoadstoneError(message, "model_not_found")
        survey = Survey.of(self._pool, self._launcher.probe)
        hardware = survey.alone if survey.is_steady else room.emptied(survey.hardware)
        return self._launcher.advisor.advise(model, options, hardware).loadable()[0]

    def begin(self, resident: Resident, report: Report | None = None) -> Resident:
        """Returns at once, with the resident held."""

        def track(progress: Progress) -> None:
            resident.launch.check()
            resident.progress = progress
            if report:
                report(progress)

        self._pool.add(self._pool.hold(resident))
        threading.Thread(target=self._run, args=(resident, track), daemon=True).start()
        return resident

    def _run(self, resident: Resident, report: Report) -> None:
        try:
            self._pool.sweep()
            if room.takes_memory(plan := self.check(resident.model, resident.options)):
                loaded = self._load_in_turn(resident, report)
            else:
                loaded = self._start(resident, plan, None, report)
            if self._prefixes and not resident.is_private:
                with suppress(LoadstoneError, OSError):  # then it does without
                    self._prefixes.enrol(loaded)
            with self._pool.lock:
                resident.launch.check()  # too late to interrupt the load, but the worker is gone
                resident.plan, resident.loaded = loaded.plan, loaded
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("Loading failed")
            resident.failure = None if resident.has_ended else error
            self._pool.dismiss([resident])
        finally:
            self._leave_queue(resident)
            resident.settled.set()

    def _load_in_turn(self, resident: Resident, report: Report) -> Loaded:
        plans, shared = self._make_room(resident, report, may_share=True)
        loaded = self._start(resident, plans[0], shared, report)
        if not shared or any(room.answer_alike(loaded.plan, plan) for plan in plans):
            return loaded
        # It needed more than was thought, and made do with less than it might have had alone.
        resident.launch.close()
        resident.launch.failures.clear()
        resident.plan = None
        plans, _ = self._make_room(resident, report, may_share=False)
        return self._start(resident, plans[0], None, report)

    def _make_room(
        self, resident: Resident, report: Report, *, may_share: bool
    ) -> tuple[list[Plan], Hardware | None]:
        """Returns its plans when alone, and what is left for it if any other model stays."""
        while True:
            survey = self._survey_in_turn(resident, report)
            plans, leaving = self._decide(resident, survey, may_share)
            resident.launch.check()
            if leaving is None:
                self._stand_aside(resident, survey, report)
            elif self._pool.evict(leaving):
                self._pool.end_draining()
                return plans, survey.without(leaving) if survey.claims.keys() - leaving else None
            else:
                self._wait_for_replies(resident, survey, leaving, report)

    def _decide(
        self, resident: Resident, survey: Survey, may_share: bool
    ) -> tuple[list[Plan], Sequence[Resident] | None]:
        advise, model, options = self._launcher.advisor.advise, resident.model, resident.options
        plans = advise(model, options, survey.alone).loadable()

        def is_enough(left: Hardware) -> bool:
            best = advise(model, options, left).ranking.plans[:1] if may_share else ()
            return any(plan.fits and room.answer_alike(plan, plans[0]) for plan in best)

        return plans, survey.who_must_go(is_enough)

    def _survey_in_turn(self, resident: Resident, report: Report) -> Survey:
        if resident not in self._queue:
            self._queue.append(resident)
        if (first := self._queue[0]) is not resident:
            report(Progress(f"Waiting for {first.model.name} to load"))
        _wait(resident, lambda: self._queue[0] is not resident)
        if self._prefixes:
            self._prefixes.shed()
        while True:
            self._pool.sweep()
            if (survey := Survey.of(self._pool, self._launcher.probe)).is_steady:
                return survey
            resident.launch.check()
            time.sleep(POLL_SECONDS)

    def _wait_for_replies(
        self, resident: Resident, survey: Survey, leaving: Sequence[Resident], report: Report
    ) -> None:
        report(Progress(f"Waiting for {_names(leaving)} to finish replying"))
        _wait(resident, lambda: any(each.busy for each in leaving) and not survey.is_out_of_date)

    def _stand_aside(self, resident: Resident, survey: Survey, report: Report) -> None:
        """It gives up its turn, which a private model's holder may need in order to finish."""
        private = [each for each in survey.claims if each.is_private]
        if any(each.asker == resident.asker for each in private):  # it would wait for itself
            message = f"{resident.model.name} does not fit in memory beside {_names(private)}."
            raise LoadstoneError(message, "does_not_fit")
        self._leave_queue(resident)
        report(Progress(f"Waiting for the memory of {_names(private)}"))
        _wait(resident, lambda: all(each.is_ready for each in private))

    def _leave_queue(self, resident: Resident) -> None:
        if resident in self._queue[:1]:
            self._pool.end_draining()
        if resident in self._queue:
            self._queue.remove(resident)

    def _start(
        self, resident: Resident, plan: Plan, shared: Hardware | None, report: Report
    ) -> Loaded:
        def crashed(backend: Backend, problem: str) -> None:
            if resident.loaded and resident.loaded.backend is backend:
                with self._pool.lock:
                    resident.crash, resident.is_retired = problem, True

        launcher = replace(self._launcher, probe=lambda: shared) if shared else self._launcher
        resident.plan = plan
        if shared:
            self._pool.cores = shared.cpu_cores
        return launcher.start(resident.model, resident.options, resident.launch, report, crashed)


def _wait(resident: Resident, condition: Callable[[], bool]) -> None:
    while condition():
        resident.launch.check()
        time.sleep(POLL_SECONDS)


def _names(residents: Iterable[Resident]) -> str:
    return listed([each.model.name for each in residents])
