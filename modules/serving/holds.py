"""What a lock holds a model to, for as long as the process runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.settings import listed
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.plan import Plan


@dataclass(frozen=True)
class Hold:
    name: str  # of the lock's file
    options: Options
    preset: str
    sampling: Sampling
    template: str | None  # in place of the model's own
    check: Callable[[Model, Plan], object]  # raises unless both are as they were locked

    def has_preset(self, name: str | None) -> bool:
        return bool(name and name.casefold() == self.preset.casefold())

    def admit(self, model: Model, given: Options) -> Options:
        """The options to load it with, whoever asks."""
        if names := contradictions(given, self.options):
            raise self.refusal(model, listed(names))
        return self.options

    def refusal(self, model: Model, what: str) -> LoadstoneError:
        return LoadstoneError(
            f"{model.name} is locked by {self.name}, so {what} cannot be changed. "
            "Start Loadstone without --lock for that.",
            "invalid_request",
        )


def contradictions(given: Mapping[str, Any], locked: Mapping[str, Any]) -> list[str]:
    """To turn off what is unset contradicts nothing."""
    return [
        name
        for name, value in given.items()
        if value not in (None, locked.get(name)) and not (value is False and not locked.get(name))
    ]
