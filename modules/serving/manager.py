"""Owns the loaded model: loads, switches, cancels, unloads, and reloads after a crash."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.planning.options import Options, without_loader
from modules.progress import Cancelled, Report
from modules.serving import room
from modules.serving.backend import Backend
from modules.serving.guests import Guests
from modules.serving.launcher import Launch, Launcher, Loaded

NO_MODEL = "No model is loaded. Load one on the Models tab. An API request may name one instead."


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
        self.idle_seconds: float | None = None  # after which a model is unloaded until wanted
        self.launcher = launcher
        self.guests = Guests(launcher, lambda: self.status.loaded)
        self._displaced: Loaded | None = None  # by a visitor, or a model that then failed to load
        self._turn = threading.RLock()  # held while the model changes, and to start a reply
        self._users: list[Loaded] = []  # an entry for each reply that is being prepared
        self._launches: list[Launch] = []  # running, or waiting for their turn

    @property
    def own(self) -> Loaded | None:
        """The user's own model, though another may have taken its place for now."""
        return self._displaced or self.status.loaded

    def load(self, model: Model, options: Options, report: Report | None = None) -> Loaded:
        """Replaces the loaded model, and any load in progress."""
        return self._load(self._announce(model, options), model, options, report)

    @property
    def statuses(self) -> list[Status]:
        """Every model that is loaded ("ready") or "loading", the user's own first."""
        others = [Status("ready", each.model, loaded=each) for each in self.guests.loaded]
        return [each for each in (self.status, *others) if each.state in ("ready", "loading")]

    def load_beside(
        self, model: Model, options: Options, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Loaded:
        """Loads it with these options, which later requests that name it get too."""
        with self.turn(is_abandoned):
            return self._switch(model, options, is_abandoned)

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
        self._displaced = None
        self.cancel_load()
        with self._turn:
            self._displaced = None  # a visit may have begun meanwhile
            self._replace(Status())

    def release(self, path: Path) -> None:
        """Unloads that model, wherever it is loaded."""
        self.guests.dismiss(path)
        models = self.status.model, self.own.model if self.own else None
        if any(model and model.path == path for model in models):
            self.unload()

    def hardware_for_next_load(self) -> Hardware:
        """The machine, with the memory of the models that would be replaced counted as free."""
        status = self.status
        main = [status.loaded] if status.state == "ready" and status.loaded else []
        return room.without(self.launcher.probe(), [*main, *self.guests.loaded])

    def report_failure(self, problem: str) -> None:
        """Shows why a model that was expected is not there."""
        self.status = Status("failed", problem=problem)

    def usual_options(self, model: Model) -> Options:
        """The start-up flags, but for a loader that would not take this model."""
        options = self.start_up_options
        if self.launcher.advisor.advise(model, options, self.launcher.probe()).ranking.plans:
            return options
        return without_loader(options)

    @contextmanager
    def using(
        self, model: Model | None = None, is_abandoned: Callable[[], bool] = lambda: False
    ) -> Iterator[Loaded]:
        """The model, once any load has ended. Another `model` is loaded when replies end.

        No request for another model takes it away during the block.
        """
        with ExitStack() as stack:
            with self.turn(is_abandoned):
                loaded = stack.enter_context(self.serving(model, is_abandoned))
            yield loaded

    @contextmanager
    def turn(self, is_abandoned: Callable[[], bool]) -> Iterator[None]:
        """Nobody else changes the model during the block. Enter `serving` and `visiting` in it."""
        wait_while(lambda: self._launches, is_abandoned)
        wait_while(lambda: not self._turn.acquire(blocking=False), is_abandoned)
        try:
            yield
        finally:
            self._turn.release()

    def serving(
        self, model: Model | None, is_abandoned: Callable[[], bool]
    ) -> AbstractContextManager[Loaded]:
        own = self.own
        if model and not (own and own.model.path == model.path):
            return self._held(self._switch(model, self.usual_options(model), is_abandoned))
        if own is None:
            raise LoadstoneError(self.status.problem or NO_MODEL, "no_model")
        if own is not self.status.loaded or self.status.state != "ready":
            own = self._switch(own.model, own.options, is_abandoned)
        return self._held(own)

    @contextmanager
    def visiting(self, model: Model, is_abandoned: Callable[[], bool]) -> Iterator[Loaded]:
        """It takes the place of the user's own model, which comes back once it has replied."""

        def bring_back() -> None:
            with suppress(LoadstoneError), self.using():  # a failure is in the status
                pass

        try:
            options = self.usual_options(model)
            with self._held(self._switch(model, options, is_abandoned, is_visit=True)) as loaded:
                yield loaded
        finally:
            threading.Thread(target=bring_back, daemon=True).start()

    @contextmanager
    def _held(self, loaded: Loaded) -> Iterator[Loaded]:
        self._users.append(loaded)
        try:
            yield loaded
        finally:
            self._users.pop()

    def _switch(
        self,
        model: Model,
        options: Options,
        is_abandoned: Callable[[], bool],
        is_visit: bool = False,
    ) -> Loaded:
        own, old = self.own, self.status.loaded
        self._launches.append(launch := Launch(is_visit=is_visit))

        def is_in_use() -> bool:
            return bool(self._users or self.guests.busy or (old and old.backend.busy))

        def cancel_if_abandoned() -> None:
            with suppress(Cancelled):
                wait_while(lambda: launch in self._launches, is_abandoned)
            if launch in self._launches:
                launch.cancel()

        try:
            wait_while(lambda: is_in_use() and not launch.cancelled, is_abandoned)
        except Cancelled:
            self._launches.remove(launch)
            raise
        if is_visit:  # any other model is worth having, though its question has been stopped
            self._displaced = own
            threading.Thread(target=cancel_if_abandoned, daemon=True).start()
        try:
            return self._load(launch, model, options, None)
        except LoadstoneError:
            if self.status.state == "failed":
                self._displaced = own
            raise

    def _announce(self, model: Model, options: Options) -> Launch:
        if not self._launches:  # or the memory of a load in progress would count as taken
            self._check_loadable(model, options)
        self.cancel_load()
        self._launches.append(launch := Launch())
        return launch

    def _check_loadable(self, model: Model, options: Options) -> None:
        """A model that no loader takes, or that does not fit, leaves the loaded one alone."""
        self.launcher.advisor.advise(model, options, self.hardware_for_next_load()).loadable()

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
                self._displaced = self._displaced if launch.is_visit else None
                self._replace(Status("loading", model, Progress("Starting")))
                loaded = self.launcher.start(model, options, launch, track, self._crashed)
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
            if not launch.is_visit:
                self.on_loaded(loaded)
            return loaded

    def _replace(self, status: Status) -> None:
        previous, self.status = self.status.loaded, status
        self.guests.dismiss()
        if previous:
            previous.backend.close()

    def _crashed(self, backend: Backend, problem: str) -> None:
        loaded = self.status.loaded
        if loaded and loaded.backend is backend:
            self.status = Status("crashed", loaded.model, problem=problem, loaded=loaded)


def wait_while(condition: Callable[[], object], is_abandoned: Callable[[], bool]) -> None:
    while condition():
        if is_abandoned():
            raise Cancelled("The request")
        time.sleep(0.02)
