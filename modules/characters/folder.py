"""A folder of documents, a file each. A file's stem is its id."""

import itertools
import os
import sys
import threading
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from loaders.errors import LoadstoneError
from modules.characters.values import bad_file, json_bytes, parse, readable
from modules.files import write_whole
from modules.paths import inside

SUFFIXES = (".json", ".yaml", ".yml")
MAX_ID_LENGTH = 48

Summary = TypeVar("Summary")


@dataclass(frozen=True)
class _Seen(Generic[Summary]):
    id: str
    stamp: tuple[int, int] | None = None  # with none, it is looked at again each time
    summary: Summary | None = None
    problem: str = ""


class Folder(Generic[Summary]):
    """It remembers a summary of each file, and reads one again only when it has changed."""

    def __init__(self, path: Path, summarise: Callable[[Any, str], Summary]) -> None:
        self.path, self._summarise = path, summarise
        self._seen: dict[str, _Seen[Summary]] = {}
        self._lock = threading.Lock()

    def summaries(self) -> dict[str, Summary]:
        found = self._scan().values()
        return {each.id: each.summary for each in found if each.summary is not None}

    def problems(self) -> list[str]:
        damaged = {name: each.problem for name, each in self._scan().items() if each.problem}
        return [readable(_unreadable(self.path / name, why)) for name, why in damaged.items()]

    def file(self, id: str) -> Path | None:
        if "/" in id:
            return None
        with suppress(LoadstoneError):  # no file has such a name
            paths = (inside(self.path, id + suffix) for suffix in SUFFIXES)
            return next(filter(os.path.isfile, paths), None)
        return None

    def read(self, id: str, interpret: Callable[[Any, str], Any]) -> Any:
        if not (path := self.file(id)):
            raise LoadstoneError(f"{id!r} is no longer in {self.path}.", "invalid_request")
        try:
            return interpret(parse(path.read_bytes()), id)
        except (OSError, LoadstoneError) as error:
            raise bad_file(_unreadable(path, str(error))) from error

    def holding(self, name: str, document: Any) -> Iterator[str]:
        """The ids that adding this very document may have given before."""
        for path in sorted(self.path.glob(f"{slug(name)}*.json")):
            with suppress(OSError, LoadstoneError):
                if parse(path.read_bytes()) == parse(json_bytes(document)):
                    yield path.stem

    def add(self, name: str, document: Any) -> str:
        """Under an id that nothing has, not even a damaged file or a picture."""
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            taken = {_folded(Path(each).stem) for each in os.listdir(self.path)}
            id = next(id for id in ids_for(name) if id not in taken and self._claim(id))
            try:
                self.write(id, document)
            except BaseException:
                self.delete(id)
                raise
            return id

    def write(self, id: str, document: Any) -> None:
        path = self.file(id) or inside(self.path, f"{id}.json")
        with writing(path), self._lock:
            write_whole(path, json_bytes(document))  # which is YAML too
            self._seen.pop(path.name, None)  # its time may be too coarse to show the change

    def delete(self, id: str) -> None:
        if path := self.file(id):
            with writing(path):
                path.unlink(missing_ok=True)

    def _claim(self, id: str) -> bool:
        """Another process may be importing the same name."""
        try:
            inside(self.path, f"{id}.json").touch(exist_ok=False)
        except (FileExistsError, LoadstoneError):  # the second for names like `con`
            return False
        return True

    def _scan(self) -> dict[str, _Seen[Summary]]:
        with self._lock:
            seen: dict[str, _Seen[Summary]] = {}
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.path) as files:
                for file in files:
                    if file.name.endswith(SUFFIXES) and not file.name.startswith("."):
                        seen[file.name] = self._look_at(file)
            self._seen = seen
            return dict(seen)

    def _look_at(self, file: os.DirEntry[str]) -> _Seen[Summary]:
        id = file.name.rpartition(".")[0]
        try:
            status = file.stat()
            stamp = status.st_mtime_ns, status.st_size
            if (known := self._seen.get(file.name)) and known.stamp == stamp:
                return known
            if self.file(id) != (path := Path(file)) or readable(id) != id:
                return _Seen(id, problem="Its name cannot be used, or is taken. Rename it.")
            return _Seen(id, stamp, self._summarise(parse(path.read_bytes()), id))
        except OSError as error:
            return _Seen(id, problem=str(error))
        except LoadstoneError as error:
            return _Seen(id, stamp, problem=str(error))


def slug(name: str) -> str:
    encoding = sys.getfilesystemencoding()
    letters = _folded(name).encode(encoding, "ignore").decode(encoding)
    words = "".join(each if _is_in_word(each) else " " for each in letters).split()
    return "-".join(words)[:MAX_ID_LENGTH].strip("-") or "unnamed"


def ids_for(name: str) -> Iterator[str]:
    yield (first := slug(name))
    yield from (f"{first}-{number}" for number in itertools.count(2))


def by_name(names: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted(names.items(), key=lambda pair: (pair[1].casefold(), pair[0])))


def find(names: Mapping[str, str], wanted: str, kind: str) -> str:
    """The id for an id, or for a name in any case."""
    if wanted in names:
        return wanted
    folded = _folded(wanted.strip())
    found = [id for id, name in names.items() if _folded(name) == folded]
    found = found or [id for id in names if _folded(id) == folded]
    if len(found) == 1:
        return found[0]
    if found:
        problem = f"More than one {kind} is called {wanted!r}. Use an id: {', '.join(found)}."
    else:
        likely = [id for id, name in names.items() if folded and folded in _folded(name)]
        known = ", ".join(f"{names[id]} ({id})" for id in (likely or list(names))[:8])
        advice = f"Try {known}." if known else "Import one, or make one on the Characters tab."
        problem = f"There is no {kind} {wanted!r}. {advice}"
    raise LoadstoneError(problem, "invalid_request")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be changed: {error.strerror or error}.") from error


def _is_in_word(character: str) -> bool:
    """The vowels of Hindi and Thai are marks. So is what makes an emoji colourful."""
    is_mark = unicodedata.category(character) in ("Mn", "Mc")
    return character.isalnum() or (is_mark and character != "\ufe0f")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _unreadable(path: Path, why: str) -> str:
    return f"{path} cannot be read. {why}"
