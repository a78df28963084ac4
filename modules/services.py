"""Builds the app's long-lived parts, each when first needed. The UI, API and CLI share them."""

import dataclasses
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import LoadOptions, Sampling
from loaders.registry import find_loaders
from loaders.settings import updated
from modules.chat.conversations import Conversations
from modules.chat.presets import DEFAULT_PRESET, load_preset
from modules.chat.store import ChatStore
from modules.environments.loaders import LoaderEnvironments
from modules.library.address import Address, parse_address
from modules.library.catalog import Library
from modules.library.downloads import Downloads
from modules.library.inspection import Model
from modules.paths import ROOT, cache_folder
from modules.planning.hardware import probe_hardware
from modules.progress import Report
from modules.serving.launcher import Launcher, Loaded
from modules.serving.manager import ModelManager
from modules.serving.repack_cache import RepackCache


class Services:
    def __init__(self, data: Path, model_folders: Sequence[Path] = ()) -> None:
        self.data = data
        self.library = Library([data / "models", ROOT / "models", *model_folders])
        self.downloads = Downloads(self.download)

    @cached_property
    def launcher(self) -> Launcher:
        specs, hardware = find_loaders(), probe_hardware()
        environments = LoaderEnvironments(specs, hardware, cache_folder())
        return Launcher(specs, hardware, environments, RepackCache(self.data / "repacked"))

    @cached_property
    def manager(self) -> ModelManager:
        return ModelManager(self.launcher)

    @cached_property
    def store(self) -> ChatStore:
        return ChatStore(self.data / "loadstone.db")

    @cached_property
    def conversations(self) -> Conversations:
        return Conversations(self.store, self.manager, self.preset())

    def preset(self, name: str | None = None) -> Sampling:
        return load_preset(name or DEFAULT_PRESET, [self.data / "presets", ROOT / "presets"])

    def download(self, address: Address, report: Report) -> Path:
        from modules.library.download import download_model  # the hub's client is slow to import

        return download_model(address, self.data / "models", report)

    def find_model(self, wanted: str, report: Report) -> Model:
        """A path, a name in the library, or a hub address, which is downloaded if it is absent."""
        path = os.path.expanduser(wanted)
        if wanted and os.path.exists(path):
            return self.library.at(Path(path))
        if model := self.library.named(wanted):
            return model
        try:
            address = parse_address(wanted)
        except LoadstoneError:
            raise self.library.not_found(wanted) from None
        if address.repo.lower().endswith(".gguf") or os.path.isdir(address.repo.partition("/")[0]):
            raise self.library.not_found(wanted)  # a mistyped path, which the hub need not hear of
        name = f"{address.folder_name}/{address.path}".rstrip("/")
        return self.library.named(name) or self.library.at(self.download(address, report))

    def load_path(self, path: Path) -> None:
        self.manager.load_in_background(self.library.at(path), LoadOptions())

    def remember_model(self, loaded: Loaded) -> None:
        last = {"path": str(loaded.model.path), "options": dataclasses.asdict(loaded.options)}
        self.store.set_preference("last_model", last)

    def load_last_model(self, given: LoadOptions) -> None:
        """Loads it in the background as it was loaded before, but for the options `given`."""
        if not (last := self.store.preference("last_model")):
            return
        try:
            options = updated(updated(LoadOptions(), last["options"]), dataclasses.asdict(given))
            self.manager.load_in_background(self.library.at(Path(last["path"])), options)
        except LoadstoneError as error:
            self.manager.report_failure(f"The model used last could not be loaded. {error}")
