"""Opens and checks SQLite files.

Only SQLite may open a database that is in use: on Unix, closing it in any other way drops this
process's locks on it.
"""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

BUSY_SECONDS = 30
SMALLEST_PAGE = 512  # SQLite starts a shorter file afresh, and deletes its log
FAULTS = (sqlite3.Error, UnicodeDecodeError)  # a message may quote a garbled name


class Unsound(sqlite3.DatabaseError):
    """A check has found damage."""


def connect(path: Path | None, options: str = "mode=rw") -> sqlite3.Connection:
    """It never makes the file. `options` are those of SQLite's URIs."""
    place = f"file:{quote(os.fsencode(path), safe='')}?{options}" if path else ":memory:"
    return sqlite3.connect(
        place, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )


def connect_untouched(path: Path) -> sqlite3.Connection:
    """For a brief look that writes no byte, not even to the files beside the database."""
    has_log = size_of(beside(path, "-wal")) > 0
    return connect(path, "mode=ro&readonly_shm=1" if has_log else "immutable=1")


def check_sound(connection: sqlite3.Connection, *, with_search: bool = False) -> None:
    """Reads all of it. To check the search index too, SQLite has to hold up every writer."""
    try:
        ((verdict,),) = connection.execute("PRAGMA integrity_check(1)").fetchall()
        if verdict != "ok":
            raise Unsound(verdict.splitlines()[-1])
        if with_search and connection.execute("PRAGMA table_info(search)").fetchall():
            connection.execute("INSERT INTO search (search) VALUES ('integrity-check')")
    except sqlite3.OperationalError as error:
        if code_of(error) == sqlite3.SQLITE_ERROR:  # the SQL is right
            raise Unsound(str(error)) from error
        raise


def is_damage(error: Exception) -> bool:
    """As against trouble with the disk. The last two are how Python reports garbled text."""
    return (
        code_of(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        or isinstance(error, Unsound | UnicodeDecodeError)
        or str(error).startswith("Could not decode")
    )


def code_of(error: Exception) -> int:
    """SQLite's, without its detail."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def version_of(connection: sqlite3.Connection) -> int:
    """How many steps of the schema it has had."""
    return int(connection.execute("PRAGMA user_version").fetchall()[0][0])


def beside(path: Path, ending: str) -> Path:
    return path.with_name(path.name + ending)


def size_of(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
