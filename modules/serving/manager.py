"""Owns the loaded model: loads, switches, cancels, unloads, and reloads after a crash."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.memory import MIB
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.planning.options import Options, without_loader
from modules.progress import Cancelled, Report
from modules.serving.backend import Backend
from modules.serving.launcher import Launch, Launcher, Loaded

NO_MODEL = "No model is loaded. Load one on the Models tab, or name one from the library."


@dataclass(frozen=True)
class Status:
    state: str = "empty"  # or loading, ready, failed, crashed
    model: Model | None = None
    progress: Progress | None = None
    problem: str = ""
    loaded: Loaded | None = None  # kept after a crash, to load it again the same way


class ModelManager:
    """`status` is replaced whole, so any thread may read it."""

    def __init__(self, launcher: Launcher) -> None:
        self.status = Status()
        self.on_loaded: Callable[[Loaded], None] = lambda _: None
        self.start_up_options: Options = {}
        self._launcher = launcher
        self._displaced: Loaded | None = None  # by a request for a model that then failed to load
        self._turn = threading.RLock()  # held while the model changes, and to start a reply
        self._users: list[Loaded] = []  # an entry for each reply that is being prepared
        self._launches: list[Launch] = []  # running, or waiting for their turn

    def load(self, model: Model, options: Options, report: Report | None = None) -> Loaded:
        """Replaces the loaded model, and any load in progress."""
        return self._load(self._announce(model, options), model, options, report)

    def load_in_background(self, model: Model, options: Options) -> None:
        launch = self._announce(model, options)

        def run() -> None:
            try:
                self._load(launch, model, options, None)
            except LoadstoneError:
                pass  # it is in the status
            except Exception:
                logging.exception("Loading failed")

        threading.Thread(target=run, daemon=True).start()

    def cancel_load(self) -> None:
        for launch in list(self._launches):
            launch.cancel()

    def unload(self) -> None:
        self.cancel_load()
        with self._turn:
            self._replace(Status())

    def hardware_for_next_load(self) -> Hardware:
        """The machine, with the memory of the model that would be replaced counted as free."""
        hardware, status = self._launcher.probe(), self.status
        if status.state != "ready" or not status.loaded:
            return hardware
        held = status.loaded.plan.placement.mib_by_gpu
        gpus = tuple(
            replace(gpu, free_mib=min(gpu.vram_mib, gpu.free_mib + held.get(gpu.id, 0)))
            for gpu in hardware.gpus
        )
        ram = min(hardware.ram_mib, hardware.free_ram_mib + status.loaded.backend.own_ram // MIB)
        return replace(hardware, gpus=gpus, free_ram_mib=ram)

    def report_failure(self, problem: str) -> None:
        """Shows why a model that was expected is not there."""
        self.status = Status("failed", problem=problem)

    def usual_options(self, model: Model) -> Options:
        """The start-up flags, but for a loader that would not take this model."""
        options = self.start_up_options
        if self._launcher.advisor.advise(model, options, self._launcher.probe()).ranking.plans:
            return options
        return without_loader(options)

    @contextmanager
    def using(
        self, model: Model | None = None, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Iterator[Loaded]:
        """The model, once any load has ended. Another `model` is loaded when replies end.

        No request for another model takes it away during the block.
        """

        def wait_while(condition: Callable[[], object]) -> None:
            while condition():
                if is_abandoned():
                    raise Cancelled("The request")
                time.sleep(0.02)

        wait_while(lambda: self._launches)
        with self._turn:
            loaded = self.status.loaded or self._displaced
            if model and not (loaded and loaded.model.path == model.path):
                loaded = self._switch(loaded, model, wait_while)
            elif loaded is None:
                raise LoadstoneError(self.status.problem or NO_MODEL, "no_model")
            elif self.status.state != "ready":
                loaded = self._load(self._enqueue(), loaded.model, loaded.options, None)
            self._users.append(loaded)
        try:
            yield loaded
        finally:
            self._users.pop()

    def _switch(
        self, old: Loaded | None, model: Model, wait_while: Callable[[Callable[[], object]], None]
    ) -> Loaded:
        options, launch = self.usual_options(model), self._enqueue()
        try:
            wait_while(lambda: old and (self._users or old.backend.busy) and not launch.cancelled)
        except Cancelled:
            self._launches.remove(launch)
            raise
        try:
            return self._load(launch, model, options, None)
        except LoadstoneError:
            if self.status.state == "failed":
                self._displaced = old
            raise

    def _announce(self, model: Model, options: Options) -> Launch:
        if not self._launches:  # or the memory of a load in progress would count as taken
            self._check_loadable(model, options)
        self.cancel_load()
        return self._enqueue()

    def _check_loadable(self, model: Model, options: Options) -> None:
        """A model that no loader takes, or that does not fit, leaves the loaded one alone."""
        self._launcher.advisor.advise(model, options, self.hardware_for_next_load()).loadable()

    def _enqueue(self) -> Launch:
        self._launches.append(launch := Launch())
        return launch

    def _load(
        self, launch: Launch, model: Model, options: Options, report: Report | None
    ) -> Loaded:
        def track(progress: Progress) -> None:
            launch.check()
            self.status = Status("loading", model, progress)
            if report:
                report(progress)

        with self._turn:
            try:
                launch.check()
                self._check_loadable(model, options)
                self._replace(Status("loading", model, Progress("Starting")))
                loaded = self._launcher.start(model, options, launch, track, self._crashed)
                self._launches.remove(launch)
                launch.check()  # too late to interrupt the load, but the worker is gone
            except BaseException as error:
                launch.cancel()
                if launch in self._launches:
                    self._launches.remove(launch)
                if self.status.state == "loading":
                    failed = Status("failed", model, problem=str(error))
                    self.status = Status() if isinstance(error, Cancelled) else failed
                raise
            self.status = Status("ready", model, loaded=loaded)
            self.on_loaded(loaded)
            return loaded

    def _replace(self, status: Status) -> None:
        previous, self.status, self._displaced = self.status.loaded, status, None
        if previous:
            previous.backend.close()

    def _crashed(self, backend: Backend, problem: str) -> None:
        loaded = self.status.loaded
        if loaded and loaded.backend is backend:
            self.status = Status("crashed", loaded.model, problem=problem, loaded=loaded)
