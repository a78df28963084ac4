"""A small JSON file of the user's choices. A damaged one is named, and never written over."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.folder import writing
from modules.characters.values import bad_file, json_bytes, plain
from modules.files import write_whole
from modules.parsing import parse_document


class Choices:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def get(self, name: str) -> Any:
        return (self._read() or {}).get(name)

    def change(self, name: str, change: Callable[[Any], Any]) -> None:
        with self.editing() as choices:
            choices[name] = change(choices.get(name))

    @contextmanager
    def editing(self) -> Iterator[dict[str, Any]]:
        """Gives them all, and saves what the block has made of them."""
        with self._lock, writing(self._path):
            if (before := self._read()) is None:
                raise bad_file(self._problem)
            yield (choices := plain(before))
            if choices != before:
                write_whole(self._path, json_bytes(choices))

    def problems(self) -> list[str]:
        return [self._problem] * (self._read() is None)

    @property
    def _problem(self) -> str:
        return f"{self._path} cannot be read. Mend it or delete it."

    def _read(self) -> dict[str, Any] | None:
        try:
            choices = plain(parse_document(self._path.read_bytes())) or {}
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except (OSError, LoadstoneError):
            return None
        return choices if isinstance(choices, dict) else None
