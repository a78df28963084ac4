"""Notebooks: free-form texts, each a UTF-8 .txt file that any editor may change too.

A write names the version that its writer saw, and is refused if the file has moved on.
"""

import hashlib
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.chat.names import LONGEST, folded, made_safe
from modules.files import decode_text, write_whole

UNTITLED = "Untitled"
MAX_BYTES = 8 * 2**20
STALE = "stale_notebook"


@dataclass(frozen=True)
class Notebook:
    name: str
    text: str

    @property
    def version(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:16]

    def check_version(self, seen: str) -> None:
        if self.version != seen:
            message = f"{self.name} was changed in another window. Look at it, and try again."
            raise LoadstoneError(message, STALE)


class Notebooks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.RLock()

    def names(self) -> list[str]:
        return sorted(self._files(), key=folded)

    def read(self, name: str) -> Notebook:
        with self._trying("read", name), self._path(name).open("rb") as file:
            return Notebook(
                name, tidied(decode_text(_within_limit(name, file.read(MAX_BYTES + 1))))
            )

    def add(self, name: str, text: str = "") -> str:
        """Never overwrites one. Returns the name that it got, which is safe for a file."""
        wanted = made_safe(name, UNTITLED)
        numbered = (f"{wanted[: LONGEST - 5].rstrip()} {number}" for number in itertools.count(2))
        with self._trying("saved", wanted):
            taken = set(map(folded, self._files()))
            free = next(n for n in itertools.chain([wanted], numbered) if folded(n) not in taken)
            _write(self.folder / f"{free}.txt", text)
            return free

    def save(self, name: str, text: str, version: str) -> Notebook:
        with self._trying("saved", name):
            if (old := self.read(name)).text != tidied(text):
                old.check_version(version)
                _write(self._path(name), text)
            return self.read(name)

    def rename(self, name: str, new_name: str) -> str:
        new_name = " ".join(new_name.split())
        if new_name != (safe := made_safe(new_name, UNTITLED)):
            message = f"{new_name[:80]!r} cannot be the name of a notebook's file. Try {safe!r}."
            raise LoadstoneError(message, "invalid_request")
        with self._trying("renamed", name):
            if any(folded(each) == folded(new_name) for each in self._files() if each != name):
                message = f"There is a notebook called {new_name} already. Choose another name."
                raise LoadstoneError(message, "invalid_request")
            self._path(name).rename(self.folder / f"{new_name}.txt")
        return new_name

    def delete(self, name: str, version: str) -> None:
        with self._trying("deleted", name):
            self.read(name).check_version(version)
            self._path(name).unlink()

    def _files(self) -> dict[str, Path]:
        paths = (path for path in self.folder.glob("*.[tT][xX][tT]") if path.is_file())
        return {path.stem: path for path in paths if not path.name.startswith(".")}

    def _path(self, name: str) -> Path:
        if not (path := self._files().get(name)):
            raise LoadstoneError(f"The notebook {name} has been renamed or deleted.", STALE)
        return path

    @contextmanager
    def _trying(self, what: str, name: str) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except OSError as error:
            message = f"The notebook {name} could not be {what}: {error.strerror or error}."
            raise LoadstoneError(f"{message} Check {self.folder}.", "bad_file") from error


def tidied(text: str) -> str:
    """As a text box holds it, and as it will be read back."""
    text = well_formed(text).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    return text.lstrip("\ufeff")


def _write(path: Path, text: str) -> None:
    write_whole(path, _within_limit(path.stem, tidied(text).encode()))


def _within_limit(name: str, data: bytes) -> bytes:
    if len(data) > MAX_BYTES:
        message = f"The notebook {name} is larger than {MAX_BYTES // 2**20} MiB. Split it in two."
        raise LoadstoneError(message, "invalid_request")
    return data
