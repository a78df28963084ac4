"""Owns the loaded model: loads, switches, cancels, unloads, and reloads after a crash."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, LoadOptions, Progress
from modules.library.inspection import Model
from modules.progress import Cancelled, Report
from modules.serving.backend import Backend, Events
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
        self._launcher = launcher
        self._turn = threading.RLock()  # held while the model changes, and to start a reply
        self._launches: list[Launch] = []  # running, or waiting for their turn

    def load(self, model: Model, options: LoadOptions, report: Report | None = None) -> Loaded:
        """Replaces the loaded model, and any load in progress."""
        return self._load(self._announce(model, options), model, options, report)

    def load_in_background(self, model: Model, options: LoadOptions) -> None:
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

    def report_failure(self, problem: str) -> None:
        """Shows why a model that was expected is not there."""
        self.status = Status("failed", problem=problem)

    def generate(self, request: Generate, model: Model | None = None) -> tuple[Loaded, Events]:
        """Starts a reply, once any load has ended. Another `model` is loaded when replies end."""
        while self._launches:
            time.sleep(0.02)
        with self._turn:
            loaded = self.status.loaded
            if model and not (loaded and loaded.model.path == model.path):
                launch = self._enqueue()
                while loaded and loaded.backend.busy and not launch.cancelled:
                    time.sleep(0.02)
                loaded = self._load(launch, model, LoadOptions(), None)
            elif loaded is None:
                raise LoadstoneError(self.status.problem or NO_MODEL, "no_model")
            elif self.status.state == "crashed":
                loaded = self._load(self._enqueue(), loaded.model, loaded.options, None)
            return loaded, loaded.backend.generate(request)

    def _announce(self, model: Model, options: LoadOptions) -> Launch:
        self._launcher.rank(model, options)  # a model that no loader takes disturbs nothing
        self.cancel_load()
        return self._enqueue()

    def _enqueue(self) -> Launch:
        self._launches.append(launch := Launch())
        return launch

    def _load(
        self, launch: Launch, model: Model, options: LoadOptions, report: Report | None
    ) -> Loaded:
        def track(progress: Progress) -> None:
            launch.check()
            self.status = Status("loading", model, progress)
            if report:
                report(progress)

        with self._turn:
            try:
                launch.check()
                self._launcher.rank(model, options)
                self._replace(Status("loading", model, Progress("Starting")))
                loaded = self._launcher.start(model, options, launch, track, self._crashed)
                self._launches.remove(launch)
                if launch.cancelled:  # too late to interrupt the load, but the worker is gone
                    loaded.backend.close()
                    launch.check()
            except BaseException as error:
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
        previous, self.status = self.status.loaded, status
        if previous:
            previous.backend.close()

    def _crashed(self, backend: Backend, problem: str) -> None:
        loaded = self.status.loaded
        if loaded and loaded.backend is backend:
            self.status = Status("crashed", loaded.model, problem=problem, loaded=loaded)
