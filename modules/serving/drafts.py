"""Finds a draft model in the library, and says why a near one is passed over.

A draft is a GGUF file: one of the library's, or a repack that is there already. None is written.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.memory import MIB
from loaders.model_folder import weight_files
from loaders.registry import Fit
from modules.library.catalog import Library
from modules.library.inspection import Model, inspect_model
from modules.library.vocabularies import sample_tokens
from modules.planning import drafting
from modules.planning.drafting import LARGEST_SHARE, DraftPlan
from modules.planning.plan import Plan
from modules.progress import format_size
from modules.serving.repack_cache import RepackCache

NEAR_SHARE = 1 / 2  # of the model's size on disk; a larger one is not even read
CRASHED = "The model's process stopped while it was in use. Restarting Loadstone tries it again."


@dataclass(frozen=True)
class Draft:
    model: Model  # the file that is loaded
    source: Path  # its path in the library
    plan: DraftPlan


@dataclass(frozen=True)
class Drafting:
    draft: Draft | None = None
    notes: tuple[str, ...] = ()

    def uses(self, source: Path) -> bool:
        return bool(self.draft and self.draft.source == source)


class Drafts:
    def __init__(self, library: Callable[[], Library], repacks: RepackCache) -> None:
        self._library, self._repacks = library, repacks
        self._crashed: set[tuple[Path, Path]] = set()

    def note_crash(self, model: Model, source: Path) -> None:
        """Nobody knows which of the two was at fault, and the model can do without its draft."""
        self._crashed.add((model.path, source))

    def has_crashed(self, model: Model, source: Path) -> bool:
        return (model.path, source) in self._crashed

    def choose(self, model: Model, plan: Plan, probe: Callable[[], Hardware]) -> Drafting:
        """The smallest that will do."""
        if not drafting.takes_draft(model.facts, plan):
            return Drafting()
        sample, hardware, notes = cache(sample_tokens), cache(probe), list[str]()
        for source, small in self._near(model):
            verdict = self._judge(model, plan, hardware(), source, small)
            if isinstance(verdict, str) and (notes or not verdict):
                continue  # one reason is enough
            ours, theirs = sample(small), sample(model)
            if ours and theirs and ours != theirs:
                continue
            if isinstance(verdict, DraftPlan):
                return Drafting(Draft(small, source, verdict), (_describe(small, verdict),))
            notes.append(not_used(small, verdict))
        return Drafting(notes=tuple(notes))

    def _judge(
        self, model: Model, plan: Plan, hardware: Hardware, source: Path, small: Model
    ) -> DraftPlan | str:
        """Or why it is not used, if that is worth saying."""
        if self.has_crashed(model, source):
            return CRASHED
        if small.facts.format == "gguf":
            return drafting.plan_draft(model.facts, plan, small.facts, hardware)
        settings = {} if small.facts.quantisation else {"quantise": "4bit"}
        if not (
            isinstance(plan.loader.assess(small.facts, hardware, settings), Fit)
            and drafting.can_rewind(small.facts)
            and drafting.cost_share(model.facts, plan, small.facts, **settings) <= LARGEST_SHARE
        ):
            return ""
        how = " and quantise set to 4bit" if settings else ""
        return f"It could be, once it has been loaded with {plan.loader.id}{how}, which repacks it."

    def _near(self, model: Model) -> list[tuple[Path, Model]]:
        """Small models with about as many tokens, by their library path. GGUF files come first."""
        largest, found = NEAR_SHARE * (model.size or model.facts.weights.total), []
        for name, source, path in self._files():
            with suppress(LoadstoneError, OSError):  # the library's list shows what is broken
                files = weight_files(path) if path.is_dir() else [path]
                if source != model.path and sum(file.stat().st_size for file in files) < largest:
                    small = inspect_model(name, path)
                    if drafting.may_be_related(model.facts, small.facts):
                        found.append((source, small))
        return sorted(found, key=lambda pair: (pair[1].facts.format != "gguf", pair[1].size))

    def _files(self) -> Iterator[tuple[str, Path, Path]]:
        """Each model's name and path, with that path again or a repack's."""
        copies = self._repacks.copies()
        for name, path in self._library().paths().items():
            yield name, path, path
            source = os.path.realpath(path) if copies else ""
            yield from ((name, path, copy.path) for copy in copies if copy.source == source)


def not_used(small: Model, reason: str) -> str:
    return f"{small.name} is not used as its draft model. {reason}"


def _describe(small: Model, plan: DraftPlan) -> str:
    (device,) = plan.placement.devices
    where = f"on the {device.name}" if device.gpu else "of RAM"
    return (
        f"{small.name} is its draft model, which guesses ahead whenever that makes replies faster. "
        f"That takes another {format_size(device.total * MIB)} {where}."
    )
