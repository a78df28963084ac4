"""A load while it is under way, and what it ends in."""

from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from modules.environments.environment import Environment
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.progress import Cancelled
from modules.serving.backend import Backend
from modules.serving.drafts import Draft, Drafting

Held = TypeVar("Held", bound=Backend)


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
    draft: Draft | None = None  # whose memory it holds, beyond its plan's


@dataclass
class Launch:
    """One request to load a model, which another thread may cancel."""

    is_trial: bool = False  # its plan does not become the model's
    cancelled: bool = False
    backend: Backend | None = None
    failures: dict[str, str] = field(default_factory=dict)
    drafting: Drafting = field(default_factory=Drafting)  # of its backend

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
