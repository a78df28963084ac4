"""One stay of one model in memory, from the wish for it to its end. Another stay is another one."""

import threading
import time
from dataclasses import dataclass, field

from loaders.protocol import Progress
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Cancelled
from modules.serving.loaded import Launch, Loaded

POLL_SECONDS = 0.02


@dataclass(frozen=True)
class Status:
    state: str = "empty"  # or loading, ready, idle (unloaded until it is wanted), failed, crashed
    model: Model | None = None
    progress: Progress | None = None
    problem: str = ""
    loaded: Loaded | None = None  # kept while idle or after a crash, to load it again the same way


@dataclass(eq=False)
class Resident:
    """Changed only under the pool's lock. Any thread may read it."""

    model: Model
    options: Options
    earlier: Loaded | None = None  # its last stay, if this is a return
    is_private: bool = False  # no request finds it
    asker: int = field(default_factory=threading.get_ident)
    launch: Launch = field(default_factory=Launch)
    settled: threading.Event = field(default_factory=threading.Event)  # its load has ended
    progress: Progress = field(default_factory=lambda: Progress("Starting"))
    plan: Plan | None = None  # once it has been given room
    loaded: Loaded | None = None
    failure: Exception | None = None  # of its load
    crash: str = ""
    holders: int = 0  # requests that wait for it, or are being prepared
    used_at: float = field(default_factory=time.monotonic)
    is_draining: bool = False  # its room is wanted, so new requests wait
    is_retired: bool = False  # it takes no new request, and goes when the last has ended

    @property
    def has_ended(self) -> bool:
        return self.launch.cancelled

    @property
    def is_ready(self) -> bool:
        return bool(self.loaded) and not (self.has_ended or self.crash)

    @property
    def is_open(self) -> bool:
        """Whether a request may wait for it or use it."""
        return not (self.has_ended or self.is_retired)

    @property
    def busy(self) -> bool:
        return bool(self.holders or (self.loaded and self.loaded.backend.busy))

    @property
    def last_loaded(self) -> Loaded | None:
        return self.loaded or self.earlier

    @property
    def status(self) -> Status:
        if self.crash:
            return Status("crashed", self.model, problem=self.crash, loaded=self.loaded)
        if not self.has_ended:
            if loaded := self.loaded:
                return Status("ready", self.model, loaded=loaded)
            return Status("loading", self.model, self.progress)
        if self.failure and not isinstance(self.failure, Cancelled):
            return Status("failed", self.model, problem=str(self.failure))
        if loaded := self.last_loaded:
            return Status("idle", self.model, loaded=loaded)
        return Status()

    def takes_turns_with(self, other: "Resident") -> bool:
        """One thread that holds two private models uses one of them at a time."""
        return other is self or (self.is_private and other.is_private and self.asker == other.asker)

    def result(self) -> Loaded:
        """Of its load, which has ended."""
        if not self.loaded:
            raise self.failure or Cancelled("Loading")
        return self.loaded

    def end(self) -> None:
        """The pool's next sweep frees its memory."""
        self.launch.cancelled = True

    def retire(self) -> None:
        self.is_retired = True
        if not self.loaded:
            self.end()
