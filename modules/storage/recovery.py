"""Replaces a damaged database by its newest sound backup, and all that can be rescued since.

The damaged files are moved into `damaged/`, and only once their replacement is ready.
"""

import shutil
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.files import scratch_folder, written_whole
from modules.locks import locked
from modules.storage.auto_backups import AutoBackup
from modules.storage.connections import FAULTS, beside, check_sound, connect, is_damage, version_of
from modules.storage.database import Database, in_use_lock, make_current
from modules.storage.failures import DAMAGED, StoreError, explained, too_new
from modules.storage.migrations import Steps
from modules.storage.salvage import salvage


@dataclass(frozen=True)
class Recovery:
    backup: AutoBackup | None
    kept_in: Path | None  # the damaged files' folder, unless they were missing


def damage_in(database: Database, *, with_search: bool = False) -> StoreError | None:
    """Any other trouble is raised."""
    try:
        database.check(with_search=with_search)
    except StoreError as error:
        if error.code != DAMAGED:
            raise
        return error
    return None


def recover(database: Database) -> Recovery:
    path = database.path
    assert path

    def refuse() -> None:
        raise LoadstoneError(f"{path} is in use. Stop Loadstone, and try again.", "busy")

    with explained(path), locked(in_use_lock(path), refuse), written_whole(path) as partial:
        backup = _start_from_backup(database, partial)
        if path.exists():
            _rescue(path, partial, database.steps)
        make_current(partial, database.steps)  # last: a log that did not fit would fail in silence
        return Recovery(backup, _set_aside(path))


def _start_from_backup(database: Database, partial: Path) -> AutoBackup | None:
    for backup in database.backups.all() if database.backups else ():
        shutil.copyfile(backup.path, partial)
        if backup.version > len(database.steps):
            raise too_new(backup.path)
        try:
            with closing(connect(partial)) as copy:
                check_sound(copy, with_search=True)
                if version_of(copy) == backup.version:  # an empty file is sound too
                    return backup
        except FAULTS as error:
            if not is_damage(error):  # a full disk is no reason to pass a backup over
                raise
    partial.write_bytes(b"")
    return None


def _rescue(path: Path, partial: Path, steps: Steps) -> None:
    """From a copy, since SQLite would merge the log into the file, or drop it."""
    with scratch_folder(path.parent) as scratch:
        for file in filter(Path.exists, (path, beside(path, "-wal"))):
            shutil.copyfile(file, Path(scratch, file.name))
        salvage(Path(scratch, path.name), partial, steps)


def _set_aside(path: Path) -> Path | None:
    """The database goes first: without its log it could pass for a sound one."""
    files = [beside(path, ending) for ending in ("", "-wal", "-shm", "-journal")]
    if not (present := [*filter(Path.exists, files)]):
        return None
    (parent := path.parent / "damaged").mkdir(exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-%H%M-"), dir=parent))
    for file in present:
        file.rename(folder / file.name)
    return folder
