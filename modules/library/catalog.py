"""The library: the models in a few folders, read in place. A model's name is its path in there."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.library.inspection import Model, gguf_stem, inspect_model, is_chat_gguf

DEPTH_LIMIT = 5  # also ends a loop of links
# With no quantisation named, take a good balance of size and quality.
PREFERRED_GGUFS = ("q4_k_m", "q4_k_s", "q4_0", "q5_k_m", "q6_k", "q8_0")


@dataclass(frozen=True)
class Broken:
    name: str
    path: Path
    problem: str


class Library:
    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys(folders))

    def paths(self) -> dict[str, Path]:
        """Every model by name, unread. Where names clash, the later one goes by its full path."""
        found: dict[str, Path] = {}
        for folder in self.folders:
            for path in _walk(folder, DEPTH_LIMIT):
                name = _name(path.name if path == folder else path.relative_to(folder).as_posix())
                if found.setdefault(name, path) != path:
                    found[str(path)] = path
        return dict(sorted(found.items(), key=lambda item: item[0].lower()))

    def scan(self) -> list[Model | Broken]:
        entries: list[Model | Broken] = []
        for name, path in self.paths().items():
            try:
                entries.append(inspect_model(name, path))
            except LoadstoneError as error:
                entries.append(Broken(name, path, str(error)))
        return entries

    def named(self, wanted: str) -> Model | None:
        """By its name, or by the end of its name where only one model's ends so."""
        paths, key = self.paths(), _name(wanted).lower()
        matches = (
            [name for name in paths if name == wanted]
            or [name for name in paths if name.lower() == key]
            or [name for name in paths if name.lower().endswith(f"/{key}")]
        )
        if len(matches) > 1:
            message = f"{wanted!r} could be {' or '.join(matches)}. Give the whole name."
            raise LoadstoneError(message, "invalid_request")
        if not matches and "/" in key:  # a hub repository that holds GGUF files
            matches = [name for name in paths if name.lower().startswith(f"{key}/")]
        if not matches:
            return None
        name = preferred_gguf(matches)
        return inspect_model(name, paths[name])

    def at(self, path: Path) -> Model:
        """The model at a path: a folder, a GGUF file, or a file inside a model's folder."""
        path = Path(os.path.abspath(path))  # links stay: a hub cache names its files by hash
        if path.is_file() and not path.name.lower().endswith(".gguf") and _is_model(path.parent):
            path = path.parent
        elif path.is_dir() and not _is_model(path):
            inner = [str(file) for file in sorted(path.iterdir()) if is_chat_gguf(file.name)]
            path = Path(preferred_gguf(inner)) if inner else path
        names = (name for name, known in self.paths().items() if known == path)
        return inspect_model(next(names, _name(path.name)), path)

    def not_found(self, wanted: str) -> LoadstoneError:
        close = difflib.get_close_matches(wanted, self.paths(), n=1, cutoff=0.5)
        advice = "Give a path, a name from `list`, or a hub id such as owner/name."
        advice = f"Did you mean {close[0]}?" if close else advice
        return LoadstoneError(f"There is no model {wanted!r}. {advice}", "model_not_found")


def preferred_gguf(names: Sequence[str]) -> str:
    preferred = (name for kind in PREFERRED_GGUFS for name in names if kind in name.lower())
    return next(preferred, names[0])


def _name(relative: str) -> str:
    return gguf_stem(relative) if relative.lower().endswith(".gguf") else relative


def _is_model(folder: Path) -> bool:
    """A config.json beside nothing but GGUF files only describes those."""
    if not (folder / "config.json").is_file():
        return False
    suffixes = {path.suffix.lower() for path in folder.iterdir()}
    return bool(suffixes & {".safetensors", ".bin"}) or ".gguf" not in suffixes


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    try:
        is_model = _is_model(folder)
        children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError:
        return
    if is_model:
        yield folder
    for path in children:
        if not os.path.isdir(path):
            if is_chat_gguf(path.name):
                yield path
        elif depth and not is_model:
            yield from _walk(path, depth - 1)
