"""Turns a model into a backend that has passed its self-check. Each plan gets a new process."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol, TypeVar

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from modules.environments.environment import Environment
from modules.library.inspection import Model
from modules.library.remote_models import model_of
from modules.planning.gpus import variables_showing
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Cancelled, Report
from modules.serving.advisor import Advice, Advisor, refusal
from modules.serving.backend import Backend
from modules.serving.holds import Hold
from modules.serving.servers.assignment import assign
from modules.serving.verdicts import FAULTS
from modules.serving.worker import WorkerBackend

Held = TypeVar("Held", bound=Backend)

MOST_TRIES = 3
SHARE_AFTER_OVERFLOW = 0.85  # of what a plan that ran out of memory was thought to need
STILL_INSTALLING = "It is still being installed. Load the model again when that is done."
NEAR_RANDOM = (
    "This model's output is close to random on every plan that was tried. "
    "Its weights may be damaged or untrained."
)


class Started(Backend, Protocol):
    """A worker, or a server that we launched."""

    @property
    def pid(self) -> int:
        """Of its process, or of the parent of them all."""

    def check(self) -> str:
        """sound, or one of the faults."""


@dataclass(frozen=True)
class Loaded:
    model: Model
    options: Options  # as they were given
    plan: Plan
    backend: Backend
    passed_over: dict[str, str]  # the better plans that failed or are not installed, and why
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # about the soundness of its replies
    environment: Environment | None = None  # that it runs in
    changes: tuple[str, ...] = ()  # since its last load, which may change its answers


@dataclass
class Launch:
    """One request to load a model, which another thread may cancel."""

    is_trial: bool = False  # its plan does not become the model's
    cancelled: bool = False
    backend: Backend | None = None
    failures: dict[str, str] = field(default_factory=dict)

    def cancel(self) -> None:
        self.cancelled = True
        self.close()

    def close(self) -> None:
        if self.backend:
            self.backend.close()

    def hold(self, backend: Held) -> Held:
        """From now on, cancelling closes it."""
        self.backend = backend
        if self.cancelled:
            backend.close()
        self.check()
        return backend

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled("Loading")


@dataclass(frozen=True)
class Launcher:
    advisor: Advisor
    probe: Callable[[], Hardware]
    on_start: Callable[[Loaded], object] = lambda _: None  # of a worker, while its files are fresh
    holds: dict[Path, Hold] = field(default_factory=dict)  # by the locked model's path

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
        plans, near_random = self._worth_trying(advice, launch)
        tries = 0

        def loaded(plan: Plan, worker: Backend, *warnings: str) -> Loaded:
            others = {name: why for name, why in launch.failures.items() if name != plan.summary}
            passed_over = others | self._missing(advice)
            about = passed_over, advice.notes, warnings, self.advisor.environment_of(plan)
            started = Loaded(model, given, plan, worker, *about, self._keep(advice, plan, launch))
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
                worker = self._open(model, plan, launch, report, on_crash)
                if (verdict := self._check(model, plan, worker, report)) == "sound":
                    return loaded(plan, worker)
                if verdict == "random":
                    near_random.append(plan)
                    if near_random == [plan] and (not plans or tries == MOST_TRIES):
                        return loaded(plan, worker, NEAR_RANDOM)
                raise LoadstoneError(FAULTS[verdict])
            except (LoadstoneError, OSError) as error:
                launch.check()
                plans = self._after_failure(error, plan, plans, advice, launch)
        if not near_random:
            raise refusal(model, launch.failures | self._missing(advice), "load_failed")
        worker = self._open(model, near_random[0], launch, report, on_crash)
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

    def _after_failure(
        self, error: Exception, plan: Plan, others: list[Plan], advice: Advice, launch: Launch
    ) -> list[Plan]:
        """Returns the plans that are left to try."""
        code = getattr(error, "code", None)
        if code == "model_damaged":
            raise error  # no other plan would do better
        launch.failures[plan.summary] = str(error)
        if code == "worker_crashed" and getattr(launch.backend, "faulted", False):
            self.advisor.verdicts.set(advice.model, plan, "crashed")
        if code == "codec_failed" and plan.codec:
            self.advisor.catalogue.note(plan.codec.name, str(error))
        if code == "out_of_memory" and (smaller := self._smaller(advice, plan)):
            return [*smaller, *(p for p in others if plan.placement.gpus and not p.placement.gpus)]
        return others

    def _after_install(
        self, plan: Plan, advice: Advice, given: Options, launch: Launch, report: Report
    ) -> tuple[Advice, list[Plan]]:
        launch.close()
        self.advisor.installations.installs.wait_for(plan.loader.environment, report)
        advice = self.advisor.advise(advice.model, given, self.probe())
        plans = self._worth_trying(advice, launch)[0] if advice.ranking.plans else []
        return advice, [each for each in plans if each.summary not in launch.failures]

    def _missing(self, advice: Advice) -> dict[str, str]:
        """The loaders that the user might have expected, but which are not installed."""
        offered, shelves = advice.ranking.offered, self.advisor.installations.shelves
        expected = [name for name, shelf in shelves.items() if shelf.is_due]
        expected += [offered.loader.id] if offered else []
        return {name: why for name, why in advice.ranking.rejected.items() if name in expected}

    def _without_waiting(self, plans: list[Plan], launch: Launch) -> list[Plan]:
        """While the best loader is being installed, one that gives the same weights stands in."""
        installations, best = self.advisor.installations, plans[0]
        installed = [p for p in plans if installations.shelf_for(p.loader).current]
        ready = [plan for plan in installed if plan.repack != "approximate"]
        is_installing = installations.installs.running(best.loader.environment)
        if ready and best not in installed and is_installing:
            launch.failures[best.summary] = STILL_INSTALLING
            return ready
        return plans

    def _worth_trying(self, advice: Advice, launch: Launch) -> tuple[list[Plan], list[Plan]]:
        """The plans to try, and those already known to give near-random output."""
        plans, options = self._without_waiting(advice.loadable(), launch), advice.options
        if (
            any(plan.placement.gpus for plan in plans)
            and not {"gpu_layers", "gpu_split"} & options.keys()
        ):
            # The likeliest cause of garbage is the GPU's kernels.
            on_cpu = self.advisor.rank(
                advice.model.facts, advice.hardware, {**options, "gpu_layers": 0}
            )
            plans = [*plans[: MOST_TRIES - 1], *(plan for plan in on_cpu.plans if plan.fits)]
            plans = list({plan.summary: plan for plan in plans}.values())
        known = [(plan, self.advisor.verdicts.get(advice.model, plan)) for plan in plans]
        hopeful = [plan for plan, verdict in known if verdict not in FAULTS]
        near_random = [plan for plan, verdict in known if verdict == "random"]
        if "loader" in options or not (hopeful or near_random):
            return plans, []  # an old verdict neither overrules the user nor strands a model
        for plan in plans:
            if fault := self.advisor.verdicts.fault(advice.model, plan):
                launch.failures[plan.summary] = fault
        return hopeful, near_random

    def _smaller(self, advice: Advice, failed: Plan) -> list[Plan]:
        """Plans again, with less memory than the estimate that proved too low."""
        placement, hardware = failed.placement, advice.hardware
        limits = placement.mib_by_gpu
        gpus = tuple(
            replace(gpu, free_mib=int(limits[gpu.id] * SHARE_AFTER_OVERFLOW))
            if gpu.id in limits
            else gpu
            for gpu in hardware.gpus
        )
        ram = hardware.free_ram_mib if limits else int(placement.ram.total * SHARE_AFTER_OVERFLOW)
        less = replace(hardware, gpus=gpus, free_ram_mib=ram)
        return [
            p for p in self.advisor.rank(advice.model.facts, less, advice.options).plans if p.fits
        ]

    def _open(
        self,
        model: Model,
        plan: Plan,
        launch: Launch,
        report: Report,
        on_crash: Callable[[Backend, str], None],
    ) -> Started:
        launch.close()
        if launch.failures:
            failed, why = list(launch.failures.items())[-1]
            cause = why.partition("\n")[0]
            report(Progress(f"Trying {plan.summary}, after {failed}", detail=f"({cause})"))
        if not (environment := self.advisor.environment_of(plan)):
            raise LoadstoneError(f"{plan.environment or 'Its environment'} is not installed.")
        uses = plan.placement.gpus
        variables = variables_showing(tuple(use.gpu for use in uses if use.gpu))
        if plan.loader.server:
            # Its HTTP client is slow to import.
            from modules.serving.servers.backend import ServerBackend

            job = assign(plan, model.path, model.facts, self.probe())
            server = launch.hold(ServerBackend(plan.loader, job, environment, variables, on_crash))
            server.wait_until_up(report)
            return server
        worker = launch.hold(WorkerBackend(environment, variables, on_crash))
        repacks = self.advisor.repacks
        path = repacks.gguf_for(model, plan, worker.repack, report) if plan.repack else model.path
        worker.load(plan.load_request(path), report)
        return worker

    def _check(self, model: Model, plan: Plan, worker: Started, report: Report) -> str:
        if model.facts.embeds:
            return "sound"  # it writes no text to judge
        if (verdict := self.advisor.verdicts.get(model, plan)) != "sound":
            report(Progress("Checking its output"))
            self.advisor.verdicts.set(model, plan, verdict := worker.check())
        return str(verdict)
