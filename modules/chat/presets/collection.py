"""Sampler presets: YAML files that name only the settings they change, ours and the user's."""

import functools
import itertools
import os
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.settings import Setting, declared
from modules.characters.folder import writing
from modules.chat.names import LONGEST, checked, folded, made_safe
from modules.chat.presets.imports import preset_in, unused_notes
from modules.chat.presets.name_index import NameIndex
from modules.chat.presets.orders import sampler_names
from modules.chat.presets.preset import MAX_BYTES, Preset, read_document, read_preset
from modules.chat.presets.recommended import FALLBACK, RECOMMENDED, recommended_preset
from modules.files import read_at_most, write_whole
from modules.library.inspection import Model
from modules.paths import ROOT, inside

OURS = ROOT / "presets"
_SUFFIXES = (".txt", ".yml", ".yaml")  # of two files with one name, the later is used


class Presets:
    def __init__(self, data: Path, extra_settings: Callable[[], Mapping[str, Setting]]) -> None:
        self.folder, self._extra_settings = data / "presets", extra_settings
        self._index = NameIndex(self.folder / ".names.json")
        self._lock = threading.RLock()

    @property
    def settings(self) -> dict[str, Setting]:
        return declared(Sampling) | dict(self._extra_settings())

    @property
    def default(self) -> str:
        """The one that is used where none is chosen."""
        return self.current_name(self._index.default) or self._find(RECOMMENDED)[0]

    def names(self) -> list[str]:
        """The default is first."""
        default = self.default
        names = [name for name, _ in self._files().values() if name != default]
        return [default, *sorted(names, key=folded)]

    def current_name(self, name: str) -> str | None:
        """For a name in any case, or a former one."""
        return found[0] if (found := self._look_up(name)) else None

    def values(self, name: str | None, model: Model | None) -> dict[str, Any]:
        """The settings that a preset sets. With no name, the default for that model."""
        values, samplers = dict(self._usable(name, model).values), sampler_names(self.settings)
        if order := values.get("sampler_priority"):  # it may name one of an extension that is gone
            values["sampler_priority"] = tuple(each for each in order if each in samplers)
        return values

    def warnings(self, name: str | None) -> list[str]:
        """What a reply should say of keys that do nothing, or of a default that is unknown."""
        preset = self.get(name)
        unused = [f"The preset {preset.name}: {note}" for note in unused_notes(preset)]
        return unused if name else self._index.problems() + unused

    def get(self, name: str | None, model: Model | None = None) -> Preset:
        """A fault in its file becomes the result's `problem`."""
        return self._read(*self._find(name or self.default), model)

    def all(self) -> list[Preset]:
        files = self._files()
        return [self._read(*files[folded(n)]) for n in self.names() if folded(n) in files]

    def export(self, name: str) -> bytes:
        return self._usable(name, None).as_yaml()

    def set_default(self, name: str) -> None:
        with self._lock:
            self._index.set_default(self._find(name)[0])

    def add(self, preset: Preset) -> str:
        """Saves a new one, and gives its name."""
        with self._lock:
            path = self._new_file(preset.name, ".yaml")
            with writing(path):
                write_whole(path, preset.as_yaml())
            return path.stem

    def save(self, preset: Preset) -> None:
        with self._lock, writing(path := self._users_file(preset.name)):
            written = path.with_suffix(".yaml") if path.suffix.lower() == ".txt" else path
            write_whole(written, preset.as_yaml())
            if written != path:
                path.unlink()

    def rename(self, name: str, new_name: str) -> str:
        with self._lock:
            path = self._users_file(name)
            if folded(new_name) == folded(path.stem):
                new_path = path.with_stem(checked(new_name))
            else:
                new_path = self._new_file(new_name, path.suffix)
            with self._index.moving(path.stem, new_path.stem), writing(path):
                path.rename(new_path)
            return new_path.stem

    def delete(self, name: str) -> None:
        with self._lock:
            path = self._users_file(name)
            with self._index.moving(path.stem, ""), writing(path):
                path.unlink()

    def import_file(self, data: bytes, file_name: str) -> Preset | None:
        """None if it is no preset. Its notes say what was left out. One that is here stays one."""
        if (preset := preset_in(data, file_name, self.settings)) is None:
            return None
        with self._lock:
            wanted = made_safe(preset.name)
            if here := self._holding(wanted, preset):
                return replace(preset, name=here)
            name = self.add(replace(preset, name=self.free_name(wanted)))
        taken = [] if name == wanted else [f"The name {wanted} was taken, so it is called {name}."]
        return replace(preset, name=name, notes=(*preset.notes, *taken))

    def free_name(self, wanted: str) -> str:
        """One that no preset has, or had."""
        taken = self._files().keys() | self._index.renamed.keys()
        numbered = (f"{wanted[: LONGEST - 5].rstrip()} {number}" for number in itertools.count(2))
        return next(n for n in itertools.chain([wanted], numbered) if folded(n) not in taken)

    def _holding(self, wanted: str, preset: Preset) -> str | None:
        """One with the same content, that has or had this name, or has it with a number."""
        start = folded(wanted[: LONGEST - 5])
        numbered = [n for n in self.names() if re.fullmatch(rf"{re.escape(start)} \d+", folded(n))]
        for name in filter(None, [self.current_name(wanted), *numbered]):
            if not (here := self.get(name)).problem and here.as_yaml() == preset.as_yaml():
                return name
        return None

    def _usable(self, name: str | None, model: Model | None) -> Preset:
        preset = self.get(name, model)
        if preset.problem:
            raise LoadstoneError(preset.problem, "invalid_preset")
        return preset

    def _read(self, name: str, path: Path | None, model: Model | None = None) -> Preset:
        if path is None:
            return recommended_preset(model, lambda: self.get(FALLBACK))
        try:
            document = read_document(read_at_most(path, MAX_BYTES))
            preset = read_preset(name, {} if document is None else document, self.settings)
        except LoadstoneError as error:
            preset = Preset(name, problem=f"The preset {path} cannot be used. {error}")
        return replace(preset, is_ours=path.parent == OURS)

    def _files(self) -> dict[str, tuple[str, Path | None]]:
        """Names and files, by folded name. A user's file takes the place of ours."""
        found: dict[str, tuple[str, Path | None]] = {folded(RECOMMENDED): (RECOMMENDED, None)}
        for folder in (OURS, self.folder):
            with suppress(OSError):
                found |= _presets_among(folder, *os.listdir(folder))
        return found

    def _look_up(self, name: str) -> tuple[str, Path | None] | None:
        files, key = self._files(), folded(name)
        return files.get(key) or files.get(folded(self._index.renamed.get(key, "")))

    def _find(self, name: str) -> tuple[str, Path | None]:
        if found := self._look_up(name):
            return found
        message = f"There is no preset {name!r}. Choose from {', '.join(self.names())}."
        raise LoadstoneError(" ".join([message, *self._index.problems()]), "invalid_request")

    def _users_file(self, name: str) -> Path:
        name, path = self._find(name)
        if path is None or path.parent == OURS:
            message = f"{name} comes with Loadstone and cannot be changed. Save a copy of it."
            raise LoadstoneError(message, "invalid_request")
        return path

    def _new_file(self, name: str, suffix: str) -> Path:
        if taken := self._files().get(folded(name := checked(name))):
            message = f"There is already a preset {taken[0]!r}. Choose another name."
            raise LoadstoneError(message, "invalid_request")
        return inside(self.folder, name + suffix)


@functools.lru_cache(maxsize=4)  # a reply looks a dozen times
def _presets_among(folder: Path, *file_names: str) -> dict[str, tuple[str, Path]]:
    paths = [folder / name for name in file_names if not name.startswith(".")]
    paths = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    paths.sort(key=lambda path: (_SUFFIXES.index(path.suffix.lower()), path.name))
    named = ((path.stem.encode(errors="replace").decode(), path) for path in paths)
    return {folded(name): (name, path) for name, path in named}
