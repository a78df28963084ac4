"""The library: the models in a few folders, read in place. A model's name is its path in there."""

import difflib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.library.inspection import Model, gguf_stem, inspect_model
from modules.library.layouts import find_models, is_model_folder
from modules.library.other_apps import other_apps_folders
from modules.library.remote_models import RemoteModels, model_of, read_remote

# With no quantisation named, take a good balance of size and quality.
PREFERRED_GGUFS = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q6_k", "q8_0")


@dataclass(frozen=True)
class Broken:
    name: str
    path: Path
    problem: str


@dataclass(frozen=True)
class OfferedFolder:
    app: str
    path: Path
    count: int


class Library:
    def __init__(
        self,
        folders: Sequence[Path],
        remote: RemoteModels | None = None,
        guests: Mapping[str, Path] | None = None,
    ) -> None:
        """`guests` lie outside the folders. They answer to their names, but are not listed."""
        self.folders, self._remote = list(dict.fromkeys(folders)), remote
        self._guests = dict(guests or {})

    def paths(self) -> dict[str, Path]:
        """Every model by name, unread. Where names clash, the later one goes by its full path."""
        found: dict[str, Path] = {}
        remote = self._remote.paths().items() if self._remote else ()
        for name, path in itertools.chain(*map(find_models, self.folders), remote):
            if found.setdefault(well_formed(name), path) != path:
                found[well_formed(str(path))] = path
        return dict(sorted(found.items(), key=lambda item: item[0].lower()))

    def scan(self) -> list[Model | Broken]:
        """Leaves out what neither chats nor embeds: projectors, adapters and plain encoders."""
        entries = (self._entry(name, path) for name, path in self.paths().items())
        return [entry for entry in entries if entry]

    def chat_models(self) -> list[Model]:
        return [each for each in self.scan() if isinstance(each, Model) and not each.facts.embeds]

    def offers(self) -> list[OfferedFolder]:
        """Other apps' folders that have models, and are not read yet."""
        return [
            OfferedFolder(app, path, count)
            for path, app in other_apps_folders().items()
            if not any(map(path.is_relative_to, self.folders))
            and (count := sum(isinstance(entry, Model) for entry in Library([path]).scan()))
        ]

    def named(self, wanted: str, *, weights_needed: bool = True) -> Model | None:
        """By its name, or by the end of its name where only one model's ends so."""
        paths, key = self._guests | self.paths(), gguf_stem(wanted).lower()
        matches = (
            [name for name in paths if name == wanted]
            or [name for name in paths if name.lower() == key]
            or [name for name in paths if name.lower().endswith(f"/{key}")]
        )
        if len(matches) > 1:
            message = f"{wanted!r} could be {' or '.join(matches)}. Give the whole name."
            raise LoadstoneError(message, "invalid_request")
        if not matches and "/" in key:  # a hub repository that holds GGUF files
            inner = (name for name in paths if name.lower().startswith(f"{key}/"))
            matches = [name for name in inner if self._entry(name, paths[name])]
        if not matches:
            return None
        name = preferred_gguf(matches)
        return self._inspect(name, paths[name], weights_needed)

    def at(self, path: Path, *, weights_needed: bool = True) -> Model:
        """The model at a path: a folder, a GGUF file, or a file inside a model's folder."""
        path = Path(os.path.abspath(path))  # links stay: a hub cache names its files by hash
        if path.is_file() and path.suffix in (".json", ".safetensors") and not self.is_remote(path):
            path = path.parent
        elif path.is_dir() and not is_model_folder(os.listdir(path)):
            inner = [str(file) for _, file in find_models(path) if file.parent == path]
            inner = [each for each in inner if os.path.isfile(each) and self._entry("", Path(each))]
            path = Path(preferred_gguf(inner)) if inner else path
        paths, stem = self.paths(), gguf_stem(path.name)
        names = (name for name, known in paths.items() if known == path)
        return self._inspect(
            next(names, str(path) if stem in paths else stem), path, weights_needed
        )

    def is_remote(self, path: Path) -> bool:
        return bool(self._remote and self._remote.owns(path))

    def closest(self, wanted: str, cutoff: float) -> str | None:
        return next(iter(difflib.get_close_matches(wanted, self.paths(), 1, cutoff)), None)

    def not_found(self, wanted: str) -> LoadstoneError:
        advice = "Give a path, a name from `list`, or a hub id such as owner/name."
        if close := self.closest(wanted, cutoff=0.5):
            advice = f"Did you mean {close}?"
        return LoadstoneError(f"There is no model {wanted!r}. {advice}", "model_not_found")

    def _inspect(self, name: str, path: Path, weights_needed: bool = True) -> Model:
        if (shown := well_formed(str(path))) != str(path):  # no page or JSON could hold it
            raise LoadstoneError(f"The name of {shown} is not UTF-8. Rename it.", "invalid_request")
        if self.is_remote(path):
            return model_of(name, path, read_remote(path))
        return inspect_model(name, path, weights_needed=weights_needed)

    def _entry(self, name: str, path: Path) -> Model | Broken | None:
        try:
            return self._inspect(name, path)
        except LoadstoneError as error:
            return None if error.code == "not_a_chat_model" else Broken(name, path, str(error))
        except Exception as error:  # whatever one model holds, the others are listed
            return Broken(name, path, f"{path} cannot be read: {error!r:.200}")


def preferred_gguf(names: Sequence[str]) -> str:
    preferred = (name for kind in PREFERRED_GGUFS for name in names if kind in name.lower())
    return next(preferred, names[0])


def entry_json(entry: Model | Broken) -> dict[str, Any]:
    known = {"name": entry.name, "path": str(entry.path)}
    if isinstance(entry, Broken):
        return known | {"problem": entry.problem}
    facts = entry.facts
    return known | {
        "kind": "embedding" if facts.embeds else "chat",
        "format": facts.format,
        "architecture": facts.architecture,
        "size_bytes": entry.size,
    }
