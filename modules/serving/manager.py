"""Gets a model for whoever asks, from one pool, and knows which is the user's own.

The page and requests that name no model go to the user's own. A model that is evicted, times out
or crashes comes back the same way when it is next wanted.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from modules.library.inspection import Model
from modules.planning.options import Options, for_embedding, without_loader
from modules.progress import Cancelled, Report
from modules.serving.admission import Admission
from modules.serving.holds import Hold
from modules.serving.launcher import Launcher
from modules.serving.loaded import Launch, Loaded
from modules.serving.pool import Pool
from modules.serving.prefix_cache import PrefixCache
from modules.serving.resident import POLL_SECONDS, Resident, Status
from modules.serving.room import takes_memory
from modules.serving.roster import Roster
from modules.serving.survey import Survey

NO_MODEL = "No model is loaded. Load one on the Models tab. An API request may name one instead."
TIDY_SECONDS = 10  # for a cancelled load to remove its unfinished files


def _never() -> bool:
    return False


class ModelManager:
    def __init__(self, launcher: Launcher, prefixes: PrefixCache | None = None) -> None:
        self.launcher, self._prefixes = launcher, prefixes
        self.on_loaded: Callable[[Loaded], None] = lambda _: None  # a new own model
        self.start_up_options: Options = {}
        self.idle_seconds: float | None = None  # after which a model is unloaded until wanted
        self._roster = Roster()
        self._pool = Pool(lambda: self.idle_seconds, lambda: self._roster.own)
        self._admission = Admission(self._pool, launcher, prefixes)

    @property
    def status(self) -> Status:
        """Of the user's own model."""
        return self._roster.status

    @property
    def statuses(self) -> list[Status]:
        """Every model that is loaded ("ready") or "loading", the user's own first."""
        own = self._roster.own
        statuses = (r.status for r in sorted(self._pool.residents, key=lambda r: r is not own))
        return [each for each in statuses if each.state in ("ready", "loading")]

    @property
    def own(self) -> Loaded | None:
        """The user's own model as it was last loaded, though it may be out of memory for now."""
        return own.last_loaded if (own := self._roster.own) else None

    @property
    def busy(self) -> bool:
        """Whether any model is at work, or loading."""
        return any(each.busy for each in self._pool.residents)

    @property
    def is_serving(self) -> bool:
        """Whether a model on this machine is at work or loading, other than a private one."""
        shared = (each for each in self._pool.residents if not each.is_private)
        return any(each.busy and takes_memory(each.plan) for each in shared)

    @property
    def holds(self) -> dict[Path, Hold]:
        """The locked models. Whoever loads one gets it as it was locked, unless in `private`."""
        return self.launcher.holds

    @property
    def own_hold(self) -> Hold | None:
        """If the user's own model is locked."""
        return self.holds.get(model.path) if (model := self.status.model) else None

    def status_of(self, path: Path) -> Status:
        return latest.status if (latest := self._roster.latest(path)) else Status()

    def load(self, model: Model, options: Options, report: Report | None = None) -> Loaded:
        """Replaces the user's own model, whose running replies may finish, or its load."""
        return self._finish_load(self._begin_load(model, options, report))

    def load_in_background(self, model: Model, options: Options) -> None:
        resident = self._begin_load(model, options, None)

        def finish() -> None:
            with suppress(Exception):  # it is in the status
                self._finish_load(resident)

        threading.Thread(target=finish, daemon=True).start()

    def load_beside(
        self, model: Model, options: Options, is_abandoned: Callable[[], bool] = _never
    ) -> Loaded:
        """Loads it afresh with these options, which later requests that name it get too."""
        self._admission.check(model, options := self._as_held(model, options))
        with self._pool.lock:
            resident = Resident(model, options, self.status_of(model.path).loaded)
            self._admission.begin(self._roster.enter(resident))
        with self._holding(resident, is_abandoned):
            return resident.result()

    @contextmanager
    def using(
        self,
        model: Model | None = None,
        is_abandoned: Callable[[], bool] = _never,
        *,
        stops_load: bool = False,
    ) -> Iterator[Loaded]:
        """That model or the user's own, loaded if need be. It is not evicted during the block.

        Ask for no other model in the block: it might have to wait for this one's room.
        With `stops_load`, abandoning it also ends a load that has begun, if nobody else waits.
        """
        while True:
            resident = self._hold(model, is_abandoned)
            with self._holding(resident, is_abandoned, stops_load=stops_load):
                was_replaced = resident.is_retired or not (model or resident.earlier)
                if resident.loaded or not was_replaced:
                    self._pool.share_cores()
                    if self._prefixes and not self._admission.is_loading:
                        self._prefixes.review(resident.result())
                    yield resident.result()
                    return

    @contextmanager
    def private(
        self,
        model: Model,
        options: Options,
        report: Report | None = None,
        is_abandoned: Callable[[], bool] = _never,
    ) -> Iterator[Loaded]:
        """A fresh worker that no request finds and nothing evicts. It ends with the block."""
        resident = Resident(model, options, is_private=True, launch=Launch(is_trial=True))
        self._admission.begin(resident, report)
        try:
            with self._holding(resident, is_abandoned):
                yield resident.result()
        finally:
            self._dismiss([resident])

    def keep_own(self) -> None:
        """The own model stays so, though it was not chosen and another is used after it."""
        with self._pool.lock:
            self._roster.keep_own()

    def cancel_load(self) -> None:
        """Of the user's own model."""
        if (own := self._roster.own) and not own.loaded:
            self._pool.dismiss([own])

    def release(self, path: Path) -> None:
        """Unloads that model, or cancels its load. Its unfinished replies fail."""
        with self._pool.lock:
            self._roster.forget(path)
            residents = [each for each in self._pool.residents if each.model.path == path]
        self._dismiss(residents)

    def release_draft(self, path: Path) -> None:
        """Closes its files. The models that it guessed for come back when they are next wanted."""
        with self._pool.lock:
            users = [each for each in self._pool.residents if each.launch.drafting.uses(path)]
            if busy := next((each for each in users if each.busy or not each.loaded), None):
                message = f"It is the draft model of {busy.model.name}, which is at work."
                raise LoadstoneError(f"{message} Try again when that is done.", "busy")
            for resident in users:
                resident.end()
        self._dismiss(users)

    def unload(self) -> None:
        """Releases every model."""
        with self._pool.lock:
            self._roster.clear()
            residents = list(self._pool.residents)
        self._dismiss(residents)

    def hardware_for_next_load(self) -> Hardware:
        """The machine, with the memory of every loaded model counted as free."""
        return Survey.of(self._pool, self.launcher.probe).alone

    def report_failure(self, problem: str) -> None:
        """Shows why a model that was expected is not there."""
        self._roster.problem = problem

    def usual_options(self, model: Model) -> Options:
        """The start-up flags, but for a loader that would not take this model."""
        if hold := self.holds.get(model.path):
            return hold.options
        options = self.start_up_options
        if model.facts.embeds:
            return for_embedding(options)
        if self.launcher.advisor.advise(model, options, self.launcher.probe()).ranking.plans:
            return options
        return without_loader(options)

    def _as_held(self, model: Model, options: Options) -> Options:
        return hold.admit(model, options) if (hold := self.holds.get(model.path)) else options

    def _begin_load(self, model: Model, options: Options, report: Report | None) -> Resident:
        model.check_chats()
        options = self._as_held(model, options)
        self._admission.check(model, options)  # one that cannot load leaves the own model alone
        with self._pool.lock:
            return self._admission.begin(self._roster.choose(Resident(model, options)), report)

    def _finish_load(self, resident: Resident) -> Loaded:
        try:
            with self._holding(resident, _never):
                loaded = resident.result()
        except KeyboardInterrupt:
            self._dismiss([resident])
            raise
        self.on_loaded(loaded)
        return loaded

    def _hold(self, model: Model | None, is_abandoned: Callable[[], bool]) -> Resident:
        """The stay that a request joins, or begins."""
        usual: Options | None = None
        while True:
            with self._pool.lock:
                latest = self._roster.latest(model.path) if model else self._roster.own
                is_open = bool(latest and latest.is_open)
                if latest and is_open and not latest.is_draining:
                    return self._pool.hold(latest)
                if is_abandoned():
                    raise Cancelled("The request")
                if not is_open and (resident := self._next_stay(model, latest, usual)):
                    return self._admission.begin(self._roster.enter(resident))
            if model and not is_open:
                usual = self.usual_options(model)  # too slow for the lock
            else:
                time.sleep(POLL_SECONDS)

    def _next_stay(
        self, model: Model | None, latest: Resident | None, usual: Options | None
    ) -> Resident | None:
        if latest and (earlier := latest.last_loaded):
            return Resident(model or earlier.model, earlier.options, earlier)
        if not model:
            raise LoadstoneError(self.status.problem or NO_MODEL, "no_model")
        return None if usual is None else Resident(model, usual)

    @contextmanager
    def _holding(
        self, resident: Resident, is_abandoned: Callable[[], bool], *, stops_load: bool = False
    ) -> Iterator[None]:
        """Waits until its load has ended, and lets go of it after the block."""
        try:
            while not resident.settled.wait(POLL_SECONDS):
                if is_abandoned():
                    raise Cancelled("The request")
            yield
        finally:
            self._pool.let_go(resident, stops_load=stops_load)

    def _dismiss(self, residents: list[Resident]) -> None:
        self._pool.dismiss(residents)
        for resident in residents:
            resident.settled.wait(TIDY_SECONDS)
