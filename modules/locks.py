"""A lock between processes. Standard library only."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from loaders.errors import LoadstoneError


def refuse_to_wait() -> None:
    raise LoadstoneError("It is being worked on. Wait for that to end, or cancel it.", "busy")


@contextmanager
def locked(path: Path, while_waiting: Callable[[], None]) -> Iterator[None]:
    """SQLite's lock is the same on every platform, and ends with the process that holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path, timeout=0)) as database:
        while True:
            try:
                database.execute("BEGIN EXCLUSIVE")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                    raise
                while_waiting()
                time.sleep(0.2)
        yield


def share(path: Path) -> Callable[[], None]:
    """Keeps `locked` from being had, until the result is called. Many may share at once."""
    try:
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        database.executescript("BEGIN; SELECT * FROM sqlite_master")
    except sqlite3.OperationalError:  # in a read-only folder, which needs no guarding
        return lambda: None
    return database.close
