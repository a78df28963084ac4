"""A lock between processes. Standard library only."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from loaders.errors import LoadstoneError


def refuse_to_wait() -> None:
    raise LoadstoneError("It is being worked on. Wait for that to end, or cancel it.", "busy")


@contextmanager
def locked(path: Path, while_waiting: Callable[[], None]) -> Iterator[None]:
    """SQLite's lock is the same on every platform, and ends with the process that holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()  # unlike SQLite, this says why it cannot be written
    while not (holder := _try(path, "PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE", 0)):
        while_waiting()
        time.sleep(0.2)
    with closing(holder):
        yield


def share(path: Path) -> Callable[[], None]:
    """Keeps `locked` from being had, until the result is called. Many may share at once."""
    with suppress(LoadstoneError, OSError):  # in a read-only folder, which needs no guarding
        if holder := _try(path, "BEGIN; SELECT * FROM sqlite_master", 5):
            return holder.close
    return lambda: None


def _try(path: Path, statements: str, seconds: float) -> sqlite3.Connection | None:
    """The connection that holds the lock, or None if another does."""
    if path.exists() and path.stat().st_size:  # a lock's file is empty, so this is damage
        os.truncate(path, 0)
    try:
        with ExitStack() as opened:
            holder = sqlite3.connect(
                path, timeout=seconds, isolation_level=None, check_same_thread=False
            )
            opened.enter_context(closing(holder)).executescript(statements)
            opened.pop_all()
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            return None
        raise LoadstoneError(f"{path} cannot be locked: {error}. Check its folder.") from error
    return holder
