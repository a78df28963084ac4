"""What is compared: a model and its load settings, twice."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.registry import LoaderSpec
from modules.library.inspection import Model
from modules.planning.options import Options, load_settings, parse_options
from modules.planning.plan import Plan
from modules.serving.advisor import Advisor

LETTERS = ("A", "B")


@dataclass(frozen=True)
class Side:
    model: Model
    options: Options

    def planned(self, advisor: Advisor, hardware: Hardware) -> tuple["Side", Plan]:
        """Raises if it cannot be loaded. It is made deterministic where its loader allows.

        Otherwise a loader would differ from itself, by how its prompts happened to be cut.
        """
        self.model.check_chats()
        plan = advisor.advise(self.model, self.options, hardware).loadable()[0]
        if plan.environment and not advisor.environment_of(plan):
            installed = advisor.installations.shelf_for(plan.loader).installed
            names = ", ".join(each.folder.name for each in installed) or "none"
            message = f"{plan.environment} is not installed. {plan.loader.id} has: {names}."
            raise LoadstoneError(message, "invalid_request")
        steady = {"deterministic": True} if plan.loader.can_be_deterministic else {}
        return replace(self, options={**steady, **self.options}), plan


def read_settings(pairs: Iterable[str], specs: Sequence[LoaderSpec]) -> Options:
    """From texts such as cache_type=q8, in any spelling that a flag has."""
    settings = load_settings(specs)
    known = {word for name, setting in settings.items() for word in (name, *setting.aliases)}
    values = {}
    for pair in filter(str.strip, pairs):
        if not (found := re.fullmatch(r"\s*-*([\w-]+)\s*[=:]\s*(.+?)\s*", pair)):
            message = f"Write a setting as NAME=VALUE, such as cache_type=q8, not {pair[:60]!r}."
            raise LoadstoneError(message, "invalid_request")
        if (name := found[1].lower().replace("-", "_")) not in known:
            message = f"There is no load setting {name!r}. Choose from {', '.join(settings)}."
            raise LoadstoneError(message, "invalid_request")
        values[name] = found[2]
    return parse_options(values, specs)
