"""The check that an upgrade offers: a model of the user's, in the old environment and the new."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from modules.environments.shelf import Shelf
from modules.evaluation.compare.comparison import Comparison
from modules.evaluation.compare.sides import Side
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.receipts.ledger import Ledger
from modules.receipts.options import options_for


@dataclass(frozen=True)
class UpgradeCheck:
    shelf: Shelf
    ledger: Ledger
    library: Library
    specs: Sequence[LoaderSpec]

    @property
    def usual_model(self) -> Model | None:
        """The one that replied last on this loader, if it is still there."""
        with suppress(LoadstoneError):
            if receipt := self.ledger.last_on(self.shelf.spec.id):
                return self.library.at(Path(receipt.making["model"]["path"]))
        return None

    @property
    def choices(self) -> dict[str, Path]:
        """Models by name, the usual one first."""
        library, usual = self.library, self.usual_model
        local = {n: path for n, path in library.paths().items() if not library.is_remote(path)}
        return ({usual.name: usual.path} if usual else {}) | local

    def latest(self, comparisons: Sequence[Comparison]) -> Comparison | None:
        """Of the environment in use with the one on offer."""
        pair = [each and each.folder.name for each in (self.shelf.current, self.shelf.offered)]
        for each in comparisons:
            if [side.making["loader"]["environment"] for side in each.sides] == pair:
                return each
        return None

    def sides(self, model: Model, usual: Options) -> tuple[Side, Side]:
        """A is the environment in use, and B the one on offer."""
        name, old, new = self.shelf.spec.id, self.shelf.current, self.shelf.offered
        if not (old and new):
            raise LoadstoneError(f"No upgrade of {name} is waiting to be compared.")
        options = {**usual, **self._as_last_run(model), "loader": name}
        first, second = (Side(model, {**options, "environment": e.folder.name}) for e in (old, new))
        return first, second

    def _as_last_run(self, model: Model) -> Options:
        receipt = self.ledger.last_on(self.shelf.spec.id)
        if not receipt or receipt.making["model"]["path"] != str(model.path):
            return {}
        options = options_for(receipt.making, self.specs)
        return {k: v for k, v in options.items() if v is not None and k != "deterministic"}
