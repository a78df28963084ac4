"""The latest comparisons, with their prompts and replies."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.evaluation.compare.comparison import Comparison
from modules.files import write_whole

KEPT = 30


class History:
    """A file for each, since one may hold megabytes of replies."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @property
    def files(self) -> list[Path]:
        """Newest first."""
        names = self._folder.glob("*.json")
        return sorted((f for f in names if re.fullmatch(r"\d+-\w+", f.stem)), reverse=True)

    def all(self) -> list[Comparison]:
        return [each for each in map(_read, self.files) if each]

    def find(self, id_: str) -> Comparison:
        if not (found := next((each for each in self.all() if each.id == id_), None)):
            raise LoadstoneError("That comparison is no longer in the history.")
        return found

    def save(self, comparison: Comparison) -> None:
        name = f"{round(comparison.time * 1000)}-{comparison.id}.json"
        write_whole(self._folder / name, json.dumps(comparison.as_json()).encode())
        for file in self.files[KEPT:]:
            file.unlink(missing_ok=True)

    def delete(self, id_: str) -> None:
        for file in self.files:
            if file.stem.partition("-")[2] == id_:
                file.unlink(missing_ok=True)


@lru_cache(maxsize=KEPT)
def _read(file: Path) -> Comparison | None:
    """A file never changes. A damaged one is passed over."""
    with suppress(OSError, ValueError):
        return Comparison.from_json(json.loads(file.read_bytes()))
    return None
