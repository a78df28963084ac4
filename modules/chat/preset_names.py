"""What a preset may be called, which is the default, and what each was called before."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.files import parse_document, write_whole
from modules.paths import inside

LONGEST = 60  # characters; at four bytes each they still fit a file name


def folded(name: str) -> str:
    """Names that some file system takes for the same are the same everywhere."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def checked(name: str) -> str:
    """The name without its spare spaces, if it can be a file's."""
    if not (name := " ".join(name.split())):
        raise LoadstoneError("Give the preset a name.", "invalid_request")
    if name != made_safe(name):
        message = f"{name[:80]!r} cannot be the name of a preset's file. Try {made_safe(name)!r}."
        raise LoadstoneError(message, "invalid_request")
    return name


def made_safe(name: str, kind: str = "Preset") -> str:
    spaced = re.sub(r'[/\\<>:"|?*\x00-\x1f\ud800-\udfff]', " ", name)
    name = " ".join(spaced.split())[:LONGEST].strip(". ")
    try:
        return inside(Path(), name).name
    except LoadstoneError:  # nothing is left, or it is one of Windows' devices
        return made_safe(f"{kind} {name}")


class NameIndex:
    """A small file beside the presets. Chats and characters go on using a name after a rename."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @property
    def default(self) -> str:
        return str(self._read().get("default") or "")

    @property
    def renamed(self) -> dict[str, str]:
        """Present names, by folded former name."""
        renamed = self._read().get("renamed")
        return {k: str(v) for k, v in renamed.items()} if isinstance(renamed, dict) else {}

    def set_default(self, name: str) -> None:
        self._write(name, self.renamed)

    def move(self, old: str, new: str) -> None:
        """Whatever led to `old` now leads to `new`, or nowhere if that is empty."""

        def followed(name: str) -> str:
            return new if folded(name) == folded(old) else name

        renamed = {k: followed(v) for k, v in (self.renamed | {folded(old): old}).items()}
        self._write(followed(self.default), {k: v for k, v in renamed.items() if v})

    def _read(self) -> dict[str, Any]:
        try:
            index = parse_document(self._path.read_bytes())
        except (FileNotFoundError, NotADirectoryError, LoadstoneError):
            return {}
        return index if isinstance(index, dict) else {}

    def _write(self, default: str, renamed: dict[str, str]) -> None:
        write_whole(self._path, json.dumps({"default": default, "renamed": renamed}).encode())
