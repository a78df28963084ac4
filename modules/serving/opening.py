"""Starts the process for one plan, loads the model in it, and checks its output."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from loaders.sandbox.templates import check_limits
from modules.environments.environment import Environment
from modules.library.inspection import Model
from modules.planning.gpus import variables_showing
from modules.planning.plan import Plan
from modules.progress import Report
from modules.serving.advisor import Advisor
from modules.serving.backend import Backend
from modules.serving.drafts import Drafting, Drafts, not_used
from modules.serving.loaded import Launch, Started
from modules.serving.servers.assignment import assign
from modules.serving.worker import WorkerBackend


@dataclass(frozen=True)
class Opener:
    advisor: Advisor
    probe: Callable[[], Hardware]
    drafts: Drafts | None
    model: Model
    launch: Launch
    report: Report
    on_crash: Callable[[Backend, str], None]

    def open(self, plan: Plan) -> Started:
        launch = self.launch
        launch.close()
        launch.drafting = Drafting()
        if launch.failures:
            failed, why = list(launch.failures.items())[-1]
            cause = why.partition("\n")[0]
            self.report(Progress(f"Trying {plan.summary}, after {failed}", detail=f"({cause})"))
        if not (environment := self.advisor.environment_of(plan)):
            raise LoadstoneError(f"{plan.environment or 'Its environment'} is not installed.")
        variables = variables_showing(tuple(use.gpu for use in plan.placement.gpus if use.gpu))
        if plan.loader.server:
            return self._open_server(plan, environment, variables)
        worker = launch.hold(WorkerBackend(environment, variables, self._crashed))
        try:
            self._load(plan, worker)
        except LoadstoneError:
            launch.check()
            draft = launch.drafting.draft
            if self.drafts and draft and self.drafts.has_crashed(self.model, draft.source):
                return self.open(plan)  # the plan itself may be sound
            raise
        return worker

    def check(self, plan: Plan, worker: Started) -> str:
        if (model := self.model).facts.embeds:
            return "sound"  # it writes no text to judge
        if (verdict := self.advisor.verdicts.get(model, plan)) != "sound":
            self.report(Progress("Checking its output"))
            self.advisor.verdicts.set(model, plan, verdict := worker.check())
        return str(verdict)

    def _open_server(
        self, plan: Plan, environment: Environment, variables: dict[str, str]
    ) -> Started:
        from modules.serving.servers.backend import ServerBackend  # its client is slow to import

        job = assign(plan, self.model.path, self.model.facts, self.probe())
        check_limits(job.template)  # the server renders it with none
        server = ServerBackend(plan.loader, job, environment, variables, self.on_crash)
        self.launch.hold(server).wait_until_up(self.report)
        return server

    def _load(self, plan: Plan, worker: WorkerBackend) -> None:
        model, launch, report, repacks = self.model, self.launch, self.report, self.advisor.repacks
        path = repacks.gguf_for(model, plan, worker.repack, report) if plan.repack else model.path
        request = plan.load_request(path)
        if self.drafts and not launch.is_trial:  # a trial measures the plan alone
            launch.drafting = self.drafts.choose(model, plan, self.probe)
        if draft := launch.drafting.draft:
            request = replace(request, draft=draft.plan.load_request(plan, draft.model.path))
        worker.load(request, report)
        if draft and (problem := worker.capabilities.draft_problem):
            launch.drafting = Drafting(draft, (not_used(draft.model, problem),))

    def _crashed(self, backend: Backend, problem: str) -> None:
        if self.drafts and (draft := self.launch.drafting.draft):
            self.drafts.note_crash(self.model, draft.source)
        self.on_crash(backend, problem)
