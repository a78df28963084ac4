"""Turns a model into a running worker: ranks the plans and tries each in a fresh process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from loaders.protocol import Load, LoadOptions
from loaders.registry import Hardware, LoaderSpec
from modules.environments.loaders import LoaderEnvironments
from modules.library.inspection import Model
from modules.planning.planner import Plan, Ranking, rank_plans
from modules.progress import Cancelled, Report
from modules.serving.backend import Backend
from modules.serving.repack_cache import RepackCache
from modules.serving.worker import WorkerBackend


@dataclass(frozen=True)
class Loaded:
    model: Model
    options: LoadOptions
    plan: Plan
    backend: Backend
    passed_over: dict[str, str]  # the loaders that were rejected or failed, and why


class Launch:
    """One attempt to load a model, which another thread may cancel."""

    def __init__(self) -> None:
        self.cancelled = False
        self.worker: WorkerBackend | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if self.worker:
            self.worker.close()

    def check(self) -> None:
        if self.cancelled:
            raise Cancelled("Loading")


@dataclass(frozen=True)
class Launcher:
    specs: Sequence[LoaderSpec]
    hardware: Hardware
    environments: LoaderEnvironments
    repacks: RepackCache

    def rank(self, model: Model, options: LoadOptions, *, as_if_installed: bool = False) -> Ranking:
        """Raises if no loader will take the model."""
        missing = {} if as_if_installed else self.environments.missing()
        ranking = rank_plans(model.facts, self.hardware, options, self.specs, missing)
        if not ranking.plans:
            raise _no_loader(model, ranking.rejected, "model_unsupported")
        return ranking

    def start(
        self,
        model: Model,
        options: LoadOptions,
        launch: Launch,
        report: Report,
        on_crash: Callable[[Backend, str], None],
    ) -> Loaded:
        ranking = self.rank(model, options)
        failed: dict[str, str] = {}
        for plan in ranking.plans:
            python = self.environments.by_loader[plan.loader.id].python
            launch.worker = worker = WorkerBackend(python, on_crash)
            try:
                launch.check()
                self._load(worker, model, plan, report)
                return Loaded(model, options, plan, worker, failed | ranking.rejected)
            except BaseException as error:
                worker.close()
                launch.check()
                if not isinstance(error, (LoadstoneError, OSError)):
                    raise
                if getattr(error, "code", None) == "model_damaged":
                    raise  # no other loader would do better
                failed[plan.loader.id] = str(error)
        raise _no_loader(model, failed | ranking.rejected, "load_failed")

    def _load(self, worker: WorkerBackend, model: Model, plan: Plan, report: Report) -> None:
        path = self.repacks.gguf_for(model, worker.repack, report) if plan.repack else model.path
        request = Load(plan.loader.engine, str(path), plan.ctx_size, plan.threads, plan.gpu_layers)
        worker.load(request, report)


def _no_loader(model: Model, reasons: dict[str, str], code: str) -> LoadstoneError:
    lines = [f"  {loader}: {reason}" for loader, reason in reasons.items()]
    return LoadstoneError("\n".join([f"{model.name} cannot be loaded.", *lines]), code)
