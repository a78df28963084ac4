"""Turns a model into a backend that has passed its self-check. Each plan gets a new process."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.library.remote_models import model_of
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Report
from modules.serving.advisor import Advice, Advisor, refusal
from modules.serving.backend import Backend
from modules.serving.drafts import Drafts
from modules.serving.fallbacks import MOST_TRIES, Fallbacks
from modules.serving.holds import Hold
from modules.serving.loaded import Launch, Loaded
from modules.serving.opening import Opener
from modules.serving.verdicts import FAULTS

NEAR_RANDOM = (
    "This model's output is close to random on every plan that was tried. "
    "Its weights may be damaged or untrained."
)


@dataclass(frozen=True)
class Launcher:
    advisor: Advisor
    probe: Callable[[], Hardware]
    on_start: Callable[[Loaded], object] = lambda _: None  # of a worker, while its files are fresh
    holds: dict[Path, Hold] = field(default_factory=dict)  # by the locked model's path
    drafts: Drafts | None = None

    def start(
        self,
        model: Model,
        given: Options,
        launch: Launch,
        report: Report,
        on_crash: Callable[[Backend, str], None],
    ) -> Loaded:
        if model.facts.served:
            return self._connect(model, given, launch, report)
        advice = self.advisor.advise(model, given, self.probe())
        fallbacks = Fallbacks(self.advisor, launch)
        opener = Opener(self.advisor, self.probe, self.drafts, model, launch, report, on_crash)
        plans, near_random = fallbacks.worth_trying(advice)
        tries = 0

        def loaded(plan: Plan, worker: Backend, *warnings: str) -> Loaded:
            others = {name: why for name, why in launch.failures.items() if name != plan.summary}
            passed_over = others | fallbacks.missing(advice)
            notes, changes = advice.notes + launch.drafting.notes, self._keep(advice, plan, launch)
            about = passed_over, notes, warnings, self.advisor.environment_of(plan), changes
            started = Loaded(model, given, plan, worker, *about, launch.drafting.draft)
            with suppress(LoadstoneError, OSError):  # the worker must reach whoever will end it
                self.on_start(started)
            return started

        while plans and tries < MOST_TRIES:
            plan = plans.pop(0)
            shelf = self.advisor.installations.shelf_for(plan.loader)
            if not (plan.environment or shelf.current):
                # Only once it is there is it known which GPUs its build can use.
                advice, plans = self._after_install(plan, advice, given, launch, report)
                continue
            tries += 1
            try:
                if (hold := self.holds.get(model.path)) and given == hold.options:
                    hold.check(model, plan)
                worker = opener.open(plan)
                if (verdict := opener.check(plan, worker)) == "sound":
                    return loaded(plan, worker)
                if verdict == "random":
                    near_random.append(plan)
                    if near_random == [plan] and (not plans or tries == MOST_TRIES):
                        return loaded(plan, worker, NEAR_RANDOM)
                raise LoadstoneError(FAULTS[verdict])
            except (LoadstoneError, OSError) as error:
                launch.check()
                plans = fallbacks.after_failure(error, plan, plans, advice)
        if not near_random:
            raise refusal(model, launch.failures | fallbacks.missing(advice), "load_failed")
        worker = opener.open(near_random[0])
        return loaded(near_random[0], worker, NEAR_RANDOM)

    def _keep(self, advice: Advice, plan: Plan, launch: Launch) -> tuple[str, ...]:
        """Returns what has changed since the model's last load."""
        if launch.is_trial or not (environment := self.advisor.environment_of(plan)):
            return ()
        load = advice.model, advice.wish, plan, environment.folder.name
        return tuple(self.advisor.kept.note_load(*load, is_stand_in=bool(launch.failures)))

    def _connect(self, model: Model, given: Options, launch: Launch, report: Report) -> Loaded:
        from modules.serving.http.connecting import connect, refresh  # slow to import

        report(Progress("Asking its server"))
        remote, found = refresh(model.path)
        model = model_of(model.name, model.path, remote)
        advice = self.advisor.advise(model, given, self.probe())
        plan = advice.loadable()[0]
        backend = launch.hold(connect(remote, found, plan.ctx_size))
        return Loaded(model, given, plan, backend, {}, (*advice.notes, *found.notes))

    def _after_install(
        self, plan: Plan, advice: Advice, given: Options, launch: Launch, report: Report
    ) -> tuple[Advice, list[Plan]]:
        launch.close()
        self.advisor.installations.installs.wait_for(plan.loader.environment, report)
        advice = self.advisor.advise(advice.model, given, self.probe())
        fallbacks = Fallbacks(self.advisor, launch)
        plans = fallbacks.worth_trying(advice)[0] if advice.ranking.plans else []
        return advice, [each for each in plans if each.summary not in launch.failures]
