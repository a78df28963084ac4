"""What applies to every chat: the default persona, and the lorebooks that are always on."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.folder import writing
from modules.characters.values import json_bytes, plain
from modules.files import parse_document, write_whole


class Choices:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()

    def get(self, name: str) -> Any:
        return (self._read() or {}).get(name)

    def change(self, name: str, change: Callable[[Any], Any]) -> None:
        with self._lock, writing(self._path):
            if (choices := self._read()) is None:
                raise LoadstoneError(self.problems()[0], "bad_file")
            write_whole(self._path, json_bytes(choices | {name: change(choices.get(name))}))

    def problems(self) -> list[str]:
        return [f"{self._path} cannot be read. Mend it or delete it."] * (self._read() is None)

    def _read(self) -> dict[str, Any] | None:
        try:
            choices = plain(parse_document(self._path.read_bytes())) or {}
        except FileNotFoundError:
            return {}
        except (OSError, LoadstoneError):
            return None
        return choices if isinstance(choices, dict) else None
