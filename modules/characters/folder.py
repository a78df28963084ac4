"""A folder of documents, a file each. A file's stem is its id."""

import itertools
import os
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from loaders.errors import LoadstoneError
from modules.characters.values import bad_file, json_bytes, parse, readable
from modules.files import write_whole, written_whole
from modules.parsing import check_size
from modules.paths import inside

SUFFIXES = (".json", ".yaml", ".yml")
MAX_ID_LENGTH = 48
MAX_FILE_BYTES = 256 * 2**20

_NUMBERED = re.compile(r"(-\d+)?\.json")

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
            return interpret(_parsed(path), id)
        except (OSError, LoadstoneError) as error:
            raise bad_file(_unreadable(path, str(error))) from error

    def holding(self, name: str, document: Any) -> Iterator[str]:
        """The ids that adding this very document may have given before."""
        start, wanted = slug(name), None
        for file_name in sorted(each for each in self._file_names() if each.startswith(start)):
            if _NUMBERED.fullmatch(file_name, len(start)):
                wanted = wanted or parse(json_bytes(document))
                with suppress(OSError, LoadstoneError):
                    if _parsed(self.path / file_name) == wanted:
                        yield file_name.removesuffix(".json")

    def add(self, name: str, document: Any, picture: bytes | None = None) -> str:
        """Under an id that nothing has, not even a damaged file or another picture.

        The document comes last, so an add that is cut off shows nothing, and can be repeated.
        """
        data, start = _as_file(document), slug(name)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            taken = defaultdict(list)
            for each in self._file_names():
                if (folded := _folded(each)).startswith(start):
                    taken[Path(folded).stem].append(each)
            return next(id for id in ids_for(name) if self._claim(id, taken[id], data, picture))

    def write(self, id: str, document: Any) -> None:
        path = self.file(id) or inside(self.path, f"{id}.json")
        with writing(path), self._lock:
            write_whole(path, _as_file(document))
            self._seen.pop(path.name, None)  # its time may be too coarse to show the change

    def delete(self, id: str) -> None:
        if path := self.file(id):
            with writing(path):
                path.unlink(missing_ok=True)

    def _claim(self, id: str, files: list[str], data: bytes, picture: bytes | None) -> bool:
        """`files` have this id already. Another process may be adding the same name."""
        try:
            beside = inside(self.path, f"{id}.png")
        except LoadstoneError:  # a name like `con`
            return False
        if files and (files != [beside.name] or beside.read_bytes() != picture):
            return False
        with suppress(FileExistsError), ExitStack() as undo:
            if picture and not files:
                _write_new(beside, picture)
                undo.callback(beside.unlink)
            _write_new(beside.with_suffix(".json"), data)
            undo.pop_all()
            return True
        return False

    def _file_names(self) -> list[str]:
        with suppress(OSError):
            return os.listdir(self.path)
        return []

    def _scan(self) -> dict[str, _Seen[Summary]]:
        with self._lock:
            seen: dict[str, _Seen[Summary]] = {}
            try:
                with os.scandir(self.path) as files:
                    for file in files:
                        if file.name.endswith(SUFFIXES) and not file.name.startswith("."):
                            seen[file.name] = self._look_at(file)
            except (FileNotFoundError, NotADirectoryError):
                pass
            except OSError as error:
                seen[""] = _Seen("", problem=f"{error.strerror}.")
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
            return _Seen(id, stamp, self._summarise(_parsed(path), id))
        except OSError as error:
            return _Seen(id, problem=str(error))
        except LoadstoneError as error:
            return _Seen(id, stamp, problem=str(error))


def slug(name: str) -> str:
    words = "".join(each if _is_in_word(each) else " " for each in _folded(name)).split()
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


def _parsed(path: Path) -> Any:
    _check_length(path.stat().st_size)
    return parse(path.read_bytes())


def _as_file(document: Any) -> bytes:
    """JSON, which is YAML too. One that could not be read again is refused."""
    check_size(document)
    _check_length(len(data := json_bytes(document)))
    return data


def _write_new(path: Path, data: bytes) -> None:
    with written_whole(path, overwrite=False) as partial:
        partial.write_bytes(data)


def _check_length(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise bad_file(f"It is larger than {MAX_FILE_BYTES >> 20} MiB.")


def _is_in_word(character: str) -> bool:
    """The vowels of Hindi and Thai are marks. So is what makes an emoji colourful."""
    is_mark = unicodedata.category(character) in ("Mn", "Mc")
    return character.isalnum() or (is_mark and character != "\ufe0f")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _unreadable(path: Path, why: str) -> str:
    return f"{path} cannot be read. {why}"
