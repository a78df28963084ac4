"""Finds a lock's model and adapter by their hashes. Names and paths only say where to look."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from loaders.errors import LoadstoneError
from modules.library.adapters import adapter_at
from modules.library.address import Address
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.library.own_models import OwnModels
from modules.pinning.lockfile import Lock
from modules.progress import Report
from modules.receipts.hashes import Content, Hashes


@dataclass(frozen=True)
class Finder:
    lock: Lock
    library: Library
    hashes: Hashes
    report: Report

    def model_problem(self, model: Model) -> str | None:
        return self._problem("model", model.path, Content.of_model(model))

    def adapter_problem(self, adapter: Path) -> str | None:
        return self._problem("adapter", adapter, Content.of_adapter(adapter))

    def model_here(self) -> Model | None:
        size = self.lock.making["model"]["size"]  # which spares hashing the whole library
        alike = (model for model in self._candidates() if model.size == size)
        return next((model for model in alike if not self.model_problem(model)), None)

    def why_absent(self) -> list[str]:
        """With how the model that was expected differs."""
        locked = self.lock.making["model"]
        expected = (each for each in self._candidates() if self._is_expected(each))
        changed = [problem for each in expected if (problem := self.model_problem(each))]
        absent = f"No model here has the hash of {locked['name']}, and the lock names no source."
        return [*dict.fromkeys(changed), f"{absent} Give its path as the model."]

    def download(self, own: OwnModels) -> Model:
        """With no commit, the main branch is tried: the hash decides."""
        source = self.lock.making["model"]["source"]
        address = Address(source["repo"], source.get("commit") or "main", source.get("path", ""))
        is_gguf = address.path.lower().endswith(".gguf")
        folder = PurePosixPath(address.path).parent if is_gguf else PurePosixPath(address.path)
        if {name.lower().endswith(".gguf") for name in source["files"]} != {is_gguf}:
            raise self.lock.refusal(["model.source.files are not those of model.source.path."])
        if not source.get("commit") and (own.folder / address.library_path).exists():
            # Downloading would replace it, though it may be the one that the user now wants.
            return self.library.at(own.folder / address.library_path)
        names = [str(folder / name) for name in source["files"]]
        return self.library.at(own.download(address, self.report, names))

    def adapter(self) -> Path | None:
        """Where the lock says that it is, whatever it holds now."""
        for path in self._places(self.lock.making["adapter"]):
            with suppress(LoadstoneError, OSError):
                return adapter_at(str(path))
        return None

    def _candidates(self) -> Iterator[Model]:
        for path in self._places(self.lock.making["model"]):
            with suppress(LoadstoneError, OSError):
                yield self.library.at(path)
        yield from sorted(self.library.chat_models(), key=lambda each: not self._is_expected(each))

    def _is_expected(self, model: Model) -> bool:
        locked = self.lock.making["model"]
        return model.name == locked["name"] or model.path.resolve() in self._places(locked)

    def _places(self, locked: dict[str, Any]) -> list[Path]:
        """Where it was when it was locked, and beside the lock."""
        path, folder = Path(locked.get("path", "")), self.lock.path.resolve().parent
        places = (folder / path, folder / path.name) if path.name else ()
        return [place.resolve() for place in places if os.path.exists(place)]

    def _problem(self, section: str, path: Path, content: Content) -> str | None:
        locked = self.lock.making[section]
        if (found := self.hashes.compute(content, self.report)) == locked["sha256"]:
            return None
        has = f"has the hash {found[:12]}" if found else "has no files that can be hashed"
        return f"The {section} {path} {has}, and {locked['name']} had {locked['sha256'][:12]}."
