"""Turns whatever goes wrong with a database into an error that names the cause."""

import errno
import os
import shlex
import shutil
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.paths import data_folder
from modules.storage.auto_backups import AutoBackups
from modules.storage.connections import FAULTS, code_of, is_damage

DAMAGED, TOO_NEW, FAILED = "data_damaged", "data_too_new", "store_failed"
NEARLY_NO_BYTES = 2**20


class StoreError(LoadstoneError):
    """Nothing was written. With the code FAILED, the same call works once the cause has gone."""


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    try:
        yield
    except (*FAULTS, OSError) as error:
        raise _explain(path or Path("The temporary store"), error) from error


def damaged(path: Path, how: str) -> StoreError:
    command, newest = recover_command(path.parent), AutoBackups(path).newest
    offer = (
        f"go back to the automatic backup of {newest.when}, with all that can be rescued since"
        if newest
        else "go on with all that can be rescued, since it has no automatic backup"
    )
    advice = f"To {offer}, stop Loadstone and run `{command}`. No file will be deleted."
    return StoreError(f"{path} {how}. {advice}", DAMAGED)


def too_new(path: Path) -> StoreError:
    return StoreError(
        f"{path} was saved by a newer Loadstone, and was left as it is. "
        "Update Loadstone, or choose another folder with --data-dir.",
        TOO_NEW,
    )


def recover_command(data: Path) -> str:
    quoted = f'"{data}"' if sys.platform == "win32" else shlex.quote(str(data))
    return "loadstone recover" + f" --data-dir {quoted}" * (data != data_folder())


def is_read_only(path: Path) -> bool:
    """It, or the folder that it is in or would be made in."""
    return not all(os.access(nearest(each), os.W_OK) for each in (path, path.parent))


def nearest(path: Path) -> Path:
    """It, or else the closest folder above it that is there."""
    return next(filter(os.path.exists, (path, *path.absolute().parents)), path)


def _explain(path: Path, error: Exception) -> StoreError:
    if is_damage(error):
        return damaged(path, "is damaged")  # SQLite's own words may quote a chat
    code = code_of(error)
    if code == sqlite3.SQLITE_BUSY:
        cause = "Another program is holding it. Close that, and try again."
    elif is_read_only(path):
        cause = "It or its folder is read-only. Allow writing, or choose another --data-dir."
    elif code == sqlite3.SQLITE_FULL or _has_no_room(path, error):
        cause = "The disk is full. Free some space, and try again."
    else:
        said = getattr(error, "strerror", None) or error
        cause = f"The system says: {said}. Check the folder, its disk and any quota."
    return StoreError(f"{path} cannot be read or saved. {cause}", FAILED)


def _has_no_room(path: Path, error: Exception) -> bool:
    """SQLite calls some of the failures on a full disk I/O errors."""
    if getattr(error, "errno", None) == errno.ENOSPC:
        return True
    with suppress(OSError):
        return shutil.disk_usage(nearest(path)).free < NEARLY_NO_BYTES
    return False
