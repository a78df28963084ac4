"""Keeps GGUF copies of repacked folders, within a budget.

A copy is remade when its folder or the converter changes. It has a note beside it, which says
what it is a copy of, and whose time is that of its last use.
"""

import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress, Repack
from loaders.settings import Setting
from modules.environments.environment import digest, write_json
from modules.library.gguf_header import read_gguf_header
from modules.library.inspection import Model, fingerprint
from modules.locks import locked, refuse_to_wait
from modules.planning.plan import Plan
from modules.progress import Report, format_size
from modules.storage.budget import GIB, Budget
from modules.storage.records import Records

CONVERTER_VERSION = 2  # raise it when loaders/repack writes anything differently
DEFAULT_BUDGET = 100 * GIB  # holds a 70B model at 8 bits
BUDGET = Setting(float, "The most GiB that repacks may take. 0 turns repacking off.", 0, 2**20)


@dataclass(frozen=True)
class Copy:
    path: Path
    model: str
    source: str
    kind: str  # exact, approximate, 8bit, 4bit, or an exact one's repack_type
    size: int
    last_used: float

    @property
    def is_orphaned(self) -> bool:
        """It is not deleted for that alone: the model may be on a drive that is unplugged."""
        return not os.path.isdir(self.source)


class RepackCache:
    def __init__(self, folder: Path, preferences: Records) -> None:
        self.folder = folder
        self._budget = Budget(preferences, "repack_budget", DEFAULT_BUDGET, BUDGET)

    @property
    def budget(self) -> int:
        return self._budget.bytes

    def set_budget(self, gib: object) -> None:
        self._budget.set(gib)
        self._make_room(0)

    def copies(self) -> list[Copy]:
        """The one used last comes first."""
        found = filter(None, map(_copy_at, self.folder.glob("*.gguf")))
        return sorted(found, key=lambda copy: -copy.last_used)

    def path_for(self, model: Model, plan: Plan) -> Path:
        stem = digest(str(model.path.resolve()))
        return self.folder / f"{stem}-{_kind(plan)}-{fingerprint(model)}-{CONVERTER_VERSION}.gguf"

    def gguf_for(
        self, model: Model, plan: Plan, write: Callable[[Repack, Report], None], report: Report
    ) -> Path:
        source, quantise = model.path.resolve(), plan.settings.get("quantise")
        stem, kind, target = digest(str(source)), _kind(plan), self.path_for(model, plan)
        waiting = Progress("Waiting for another Loadstone to repack this model")
        with locked(self.folder / f"{stem}.lock", lambda: report(waiting)):
            if not _is_whole(target):
                self._delete(f"{stem}-{kind}-*")
                self._make_room(plan.repack_size, held=stem)
                self._check_space(plan.repack_size)
                partial = target.with_suffix(".partial")
                try:
                    how = plan.repack == "exact", quantise, _layer_type(plan)
                    write(Repack(str(source), str(partial), *how), report)
                    partial.replace(target)
                finally:
                    with suppress(OSError):  # Windows has it open until the worker has gone
                        partial.unlink(missing_ok=True)
            note = {"model": model.name, "source": str(source), "kind": kind}
            with suppress(OSError):  # a full disk does not stop a copy from being used
                write_json(target.with_suffix(".json"), note)
        return target

    def remove(self, source: Path) -> None:
        self._delete(f"{digest(str(source))}-*")

    def delete(self, paths: list[Path]) -> None:
        if kept := [path for path in paths if not self._discard(path)]:
            raise LoadstoneError(f"{kept[0]} is in use. Unload its model first.", "busy")

    def clear(self) -> None:
        self._make_room(0)  # for what a killed repack left
        self.delete(list(self.folder.glob("*.gguf")))

    def _discard(self, path: Path, held: str = "") -> bool:
        """Unless it is being written, or Windows has it open. `held` is a lock that we have."""
        stem = path.name.partition("-")[0]
        with suppress(LoadstoneError, PermissionError):
            if stem == held:
                self._delete(f"{path.stem}.*")
            else:
                with locked(self.folder / f"{stem}.lock", refuse_to_wait):
                    self._delete(f"{path.stem}.*")
            return True
        return False

    def _make_room(self, needed: float, held: str = "") -> None:
        for abandoned in self.folder.glob("*.partial"):
            self._discard(abandoned, held)
        copies = sorted(self.copies(), key=lambda copy: (not copy.is_orphaned, copy.last_used))
        excess = needed + sum(copy.size for copy in copies) - self.budget
        for copy in copies:
            if excess > 0 and self._discard(copy.path, held):
                excess -= copy.size

    def _delete(self, pattern: str) -> None:
        for path in sorted(self.folder.glob(pattern)):
            path.unlink(missing_ok=True)

    def _check_space(self, needed: float) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise LoadstoneError(
                f"Its GGUF copy needs {format_size(needed)}, and {self.folder} has "
                f"{format_size(free)} free. `loadstone repacks clear` deletes the other copies.",
                "repack_refused",
            )


def _layer_type(plan: Plan) -> str | None:
    return None if (chosen := plan.settings.get("repack_type")) == "auto" else chosen


def _kind(plan: Plan) -> str:
    return str(plan.settings.get("quantise") or _layer_type(plan) or plan.repack)


def _copy_at(path: Path) -> Copy | None:
    note = path.with_suffix(".json")
    try:
        size = path.stat().st_size
    except OSError:
        return None  # another Loadstone has just deleted it
    try:
        noted = json.loads(note.read_bytes())
        return Copy(path, **noted, size=size, last_used=note.stat().st_mtime)
    except (OSError, ValueError, TypeError):
        return Copy(path, path.name, "", "unknown", size, 0)


def _is_whole(gguf: Path) -> bool:
    try:
        read_gguf_header(gguf)
    except (LoadstoneError, FileNotFoundError):
        return False
    return True
