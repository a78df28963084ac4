"""What an import did."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from loaders.errors import LoadstoneError
from loaders.settings import listed
from modules.characters.gallery import Imported
from modules.characters.values import some
from modules.storage.failures import StoreError

_NOUNS = {"model-settings": ("model's settings", "models' settings")}


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass
class Outcome:
    imported: list[Imported] = field(default_factory=list)
    already_here: list[Imported] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    model_folders: list[str] = field(default_factory=list)  # which are used in place
    remarks: list[str] = field(default_factory=list)  # about no one thing
    has_backup: bool = False  # which may hold nothing but settings

    def add(self, each: Imported) -> None:
        (self.imported if each.is_new else self.already_here).append(each)

    @contextmanager
    def trying(self, path: str, is_quiet: bool = False) -> Iterator[None]:
        """A fault in the block is put down to this file, unless it is the store's own."""
        try:
            yield
        except (LoadstoneError, OSError, RecursionError, MemoryError) as error:
            if isinstance(error, StoreError):
                raise
            if not is_quiet:
                self.skipped.append(Skipped(path, _cause(error)))

    @property
    def succeeded(self) -> bool:
        return bool(self.imported or self.already_here or self.model_folders or self.has_backup)

    @property
    def summary(self) -> str:
        new, old = _counted(self.imported), _counted(self.already_here)
        start = f"Imported {new}." if new else "Nothing new was imported."
        if not self.succeeded:
            return "Nothing was imported."
        return f"{start} Already here: {old}." if old else start

    @property
    def notes(self) -> list[str]:
        """Each once, after the names that it is about."""
        about: dict[str, list[str]] = {}
        for each in self.imported:
            for note in each.notes:
                about.setdefault(note, []).append(each.name)
        used = [f"The models in {path} are used where they are." for path in self.model_folders]
        return [*(f"{some(names)}: {note}" for note, names in about.items()), *used, *self.remarks]


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return ": ".join(filter(None, [error.strerror or str(error), str(error.filename or "")]))
    if isinstance(error, MemoryError):
        return "It does not fit in this machine's memory."
    return "It is nested too deeply." if isinstance(error, RecursionError) else str(error)


def _counted(things: list[Imported]) -> str:
    counts = Counter(each.kind for each in things).items()
    words = [f"{n:,} {_NOUNS.get(kind, (kind, f'{kind}s'))[n > 1]}" for kind, n in counts]
    return listed(words) if words else ""
