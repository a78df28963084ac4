"""Tries one value at a time against the best so far. Nothing is kept unless it runs to its end."""

import statistics
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.evaluation.runner import Task
from modules.evaluation.table.measure import check_measurable
from modules.evaluation.tuning.judging import FEWEST_ROUNDS, Round, judge
from modules.evaluation.tuning.rivals import Rivals
from modules.evaluation.tuning.track import Entrant, Track
from modules.evaluation.tuning.workload import SHORTEST_CONTEXT, Workload
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.probe import find_cores
from modules.progress import Cancelled
from modules.serving.manager import ModelManager
from modules.serving.tunings import Trial, Tuning, describe_machine, describe_plan, value_of

MOST_SECONDS = 300  # after which no trial begins
MOST_SPOILT = 3  # rounds of one trial
DISTURBED = "Other programs or replies kept using the machine."


def forget_tuning(manager: ModelManager, model: Model) -> bool:
    """Returns whether it had one."""
    _check_unlocked(manager, model)
    tunings = manager.launcher.advisor.tunings
    had = bool(tunings.of(model.path))
    tunings.forget(model.path)
    return had


@dataclass
class Tuner:
    manager: ModelManager
    model: Model
    options: Options

    def rivals(self) -> Rivals:
        """Raises if it cannot be tuned. It loads nothing."""
        model, advisor = self.model, self.manager.launcher.advisor
        _check_unlocked(self.manager, model)
        check_measurable(model)
        hardware = self.manager.hardware_for_next_load()
        advice = advisor.advise(model, self.options, hardware, is_tuned=False)
        rivals = Rivals(advisor, advice, self.options, plan := advice.loadable()[0])
        if plan.deterministic:
            problem = "Deterministic mode is never tuned, since its answers must not change."
        elif plan.ctx_size < SHORTEST_CONTEXT:
            problem = f"Tuning needs a context of at least {SHORTEST_CONTEXT} tokens."
        elif plan.loader.server or not rivals.values(find_cores()):
            problem = f"{plan.summary} has nothing to tune, beyond any settings that you chose."
        else:
            return rivals
        raise LoadstoneError(problem, "invalid_request")

    def run(self, task: Task) -> Tuning:
        self._task, self._deadline = task, time.monotonic() + MOST_SECONDS
        self._stage = Progress("Loading", 0.0)
        rivals, advisor = self.rivals(), self.manager.launcher.advisor
        self._best, self._track = (
            rivals.entrant({}),
            Track(self.manager, self.model, task, self._say),
        )
        usual, copies = self._best, {copy.path for copy in advisor.repacks.copies()}
        self._repacks = {self._repack_of(usual)}  # that have taken part
        kept = copies | self._repacks
        try:
            workload = self._track.begin(usual)
            trials = self._try_all(rivals, workload)
            task.check()
            environment = advisor.environment_of(usual.plan)
            machine = describe_machine(self.model, rivals.advice.hardware, environment)
            about = self.model.name, date.today().isoformat(), describe_plan(usual.plan), machine
            tuning = Tuning(*about, workload.method, dict(self._best.settings), trials)
            advisor.tunings.save(self.model.path, tuning)
            kept = {self._repack_of(self._best)}
            return tuning
        except LoadstoneError:
            task.check()  # cancelling ends the workers, which fails their requests
            raise
        finally:
            self._track.keep_only(None)
            with suppress(LoadstoneError):  # a loaded model may have one open
                advisor.repacks.delete(sorted(filter(Path.exists, self._repacks - kept)))

    def _try_all(self, rivals: Rivals, workload: Workload) -> tuple[Trial, ...]:
        values, trials = rivals.values(find_cores()), []
        for number, (name, value) in enumerate(values):
            self._stage = Progress(f"Trying {name} {value}", (number + 1) / (len(values) + 1))
            plan = self._best.plan
            trial = Trial(name, value, value_of(name, plan), "")
            try:
                self._check_worth_trying(trial, workload)
                trials.append(
                    self._race(trial, rivals.entrant({**self._best.settings, name: value}))
                )
            except LoadstoneError as error:
                self._task.check()
                if isinstance(error, Cancelled):
                    raise
                trials.append(replace(trial, reason=_cause(error, plan.summary)))
            self._track.keep_only(self._best)
        if not any(trial.rounds for trial in trials):
            causes = dict.fromkeys(trial.reason for trial in trials)
            raise LoadstoneError(
                " ".join(["Nothing could be measured, so nothing has changed.", *causes])
            )
        return tuple(trials)

    def _check_worth_trying(self, trial: Trial, workload: Workload) -> None:
        if time.monotonic() > self._deadline:
            raise LoadstoneError(f"The tuning had used its {MOST_SECONDS // 60} minutes.")
        if trial.setting == "batch_size" and min(trial.value, trial.against) >= len(workload.turn):
            raise LoadstoneError(
                f"A round reads only {len(workload.turn)} tokens, which either holds."
            )

    def _race(self, trial: Trial, rival: Entrant) -> Trial:
        self._reserve_repack(rival)
        rounds: list[Round] = []
        order, spoilt = [rival, self._best], 0
        while not (rounds and self._has_heard_enough(rounds)):
            speeds = {}
            for entrant in order:
                self._say(f"Round {len(rounds) + 1}")
                speeds[entrant] = self._track.time(entrant)
            order.reverse()
            if (new := speeds[rival]) and (old := speeds[self._best]):
                rounds.append((new, old))
            elif (spoilt := spoilt + 1) == MOST_SPOILT:
                raise LoadstoneError(DISTURBED)
        if (found := judge(rounds)).has_won:
            self._best = rival
        rates = {name: _medians(rounds, name) for name in ("reading", "writing")}
        return replace(
            trial, reason=found.reason, has_won=found.has_won, rounds=len(rounds), **rates
        )

    def _has_heard_enough(self, rounds: list[Round]) -> bool:
        is_late = len(rounds) >= FEWEST_ROUNDS and time.monotonic() > self._deadline
        return is_late or judge(rounds).is_settled

    def _reserve_repack(self, rival: Entrant) -> None:
        """A trial's copy pushes no other out of the budget."""
        repacks, path = self.manager.launcher.advisor.repacks, self._repack_of(rival)
        needed = rival.plan.repack_size + sum(copy.size for copy in repacks.copies())
        if path not in self._repacks and not path.exists() and needed > repacks.budget:
            raise LoadstoneError("The budget for repacks has no room for another copy.")
        self._repacks.add(path)

    def _repack_of(self, entrant: Entrant) -> Path:
        return self.manager.launcher.advisor.repacks.path_for(self.model, entrant.plan)

    def _say(self, detail: str) -> None:
        self._task.report(replace(self._stage, detail=detail))


def _check_unlocked(manager: ModelManager, model: Model) -> None:
    if hold := manager.holds.get(model.path):
        raise hold.refusal(model, "its plan")


def _cause(error: LoadstoneError, summary: str) -> str:
    """A failed load begins by naming the model and the plan."""
    return str(error).rpartition(f"{summary}: ")[2].partition("\n")[0]


def _medians(rounds: list[Round], name: str) -> Any:
    sides = zip(*rounds, strict=True)
    return tuple(round(statistics.median(getattr(s, name) for s in side), 1) for side in sides)
