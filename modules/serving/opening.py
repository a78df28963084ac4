"""Starts the process for one plan, loads the model in it, and checks its output."""

from collections.abc import Callable
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.planning.gpus import variables_showing
from modules.planning.plan import Plan
from modules.progress import Report
from modules.serving.advisor import Advisor
from modules.serving.backend import Backend
from modules.serving.loaded import Launch, Started
from modules.serving.servers.assignment import assign
from modules.serving.worker import WorkerBackend


@dataclass(frozen=True)
class Opener:
    advisor: Advisor
    probe: Callable[[], Hardware]
    model: Model
    launch: Launch
    report: Report
    on_crash: Callable[[Backend, str], None]

    def open(self, plan: Plan) -> Started:
        model, launch, report, on_crash = self.model, self.launch, self.report, self.on_crash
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

    def check(self, plan: Plan, worker: Started) -> str:
        if (model := self.model).facts.embeds:
            return "sound"  # it writes no text to judge
        if (verdict := self.advisor.verdicts.get(model, plan)) != "sound":
            self.report(Progress("Checking its output"))
            self.advisor.verdicts.set(model, plan, verdict := worker.check())
        return str(verdict)
