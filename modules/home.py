"""What a data folder has: its database, library and extensions. It is quick to import.

`Services` builds on this. `list` and `--help` need no more.
"""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from loaders.errors import LoadstoneError
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.library.own_models import OwnModels
from modules.library.remote_models import RemoteModels
from modules.library.wanted import hub_address, local_model
from modules.paths import ROOT
from modules.progress import Report
from modules.storage.database import Database
from modules.storage.migrations import RECEIPT_STEPS
from modules.storage.records import Records
from modules.storage.upkeep import back_up_if_quick

if TYPE_CHECKING:
    from loaders.registry import LoaderSpec
    from modules.extensions.catalogue import Catalogue
    from modules.extensions.host import Extensions


class Home:
    def __init__(
        self, data: Path, model_folders: Sequence[Path] = (), extensions: Sequence[str] = ()
    ) -> None:
        self.data = data
        self.database = Database(data / "loadstone.db")
        self._receipts = Database(data / "receipts.db", RECEIPT_STEPS, is_precious=False)
        self.databases = self.database, self._receipts
        self.own_models = OwnModels(data)
        self._remote_models = RemoteModels(data)
        self._preferences = Records(self.database, "preference")
        self._fixed_folders = [self.own_models.folder, ROOT / "models", *model_folders]
        self._guests: dict[str, Path] = {}
        self._given_extensions = extensions
        if extensions:
            _ = self.extensions  # which refuses a wrong name, even to a command that uses none

    def close(self) -> None:
        was_used = self.database.is_open
        for database in self.databases:
            database.close()
        if was_used:
            back_up_if_quick(self.database)

    @cached_property
    def extensions(self) -> "Extensions":
        from modules.extensions.host import Extensions

        saved = Records(self.database, "extension")
        return Extensions(self.data / "extensions", saved, self._given_extensions)

    @cached_property
    def catalogue(self) -> "Catalogue":
        from modules.extensions.catalogue import Catalogue

        return Catalogue(self.extensions)

    @property
    def specs(self) -> Sequence["LoaderSpec"]:
        return self.catalogue.specs

    @property
    def problems(self) -> list[str]:
        """Of the extensions, if they are in use."""
        if "catalogue" not in vars(self):
            return []
        return [*self.extensions.problems, *self.catalogue.failures]

    @property
    def library(self) -> Library:
        folders = [*self._fixed_folders, *self.added_folders]
        return Library(folders, self._remote_models, self._guests)

    @property
    def added_folders(self) -> list[Path]:
        return [Path(text) for text in self._preferences.get("model_folders") or []]

    def add_folder(self, text: str) -> None:
        path = os.path.realpath(os.path.expanduser(text := text.strip().strip("\"'")))
        if not text or not os.path.isdir(path):
            raise LoadstoneError(f"There is no folder {text!r}.", "invalid_request")
        folders = dict.fromkeys([*map(str, self.added_folders), path])
        self._preferences.set("model_folders", list(folders))

    def remove_folder(self, text: str) -> None:
        kept = [str(path) for path in self.added_folders if str(path) != text]
        self._preferences.set("model_folders", kept)

    def find_model(self, wanted: str, report: Report) -> Model:
        """A path, a name in the library, or a hub address, which is downloaded if it is absent."""
        library = self.library
        if model := local_model(library, wanted):
            return model
        address = hub_address(library, wanted)
        try:
            return library.at(self.own_models.download(address, report))
        except LoadstoneError as error:
            if close := library.closest(wanted, cutoff=0.9):
                raise LoadstoneError(f"{error} Did you mean {close}?", error.code) from error
            raise

    def keep_name(self, model: Model) -> None:
        """One from outside the library then answers to its name, even once it is unloaded."""
        if model.path not in self.library.paths().values():
            self._guests[model.name] = model.path
