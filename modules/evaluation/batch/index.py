"""Works out which rows are still to do, in a temporary database on disk.

It is built afresh from IN and OUT at each start, so it can never disagree with them. It holds
the rows themselves too, so IN may be edited while a job runs.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.evaluation.batch.rows import Record, Row

_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE rows (number INTEGER PRIMARY KEY, key TEXT UNIQUE, digest TEXT, body TEXT);
    CREATE TABLE records (key TEXT PRIMARY KEY, digest TEXT, failed INTEGER) WITHOUT ROWID;
    BEGIN;
"""
_IS_OUTDATED = "NOT EXISTS (SELECT 1 FROM rows WHERE key = records.key AND digest = records.digest)"


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def add_row(self, row: Row) -> None:
        """A second row with an id becomes a bad row under another, so that no id comes twice."""
        if self._insert(row):
            return
        spare = f"row-{row.number}"
        if row.id != spare:
            (first,) = self._run("SELECT number FROM rows WHERE key = ?", [str(row.id)]).fetchone()
            row = Row(row.number, spare, [], f"Its id {row.id!r} is already that of row {first}.")
        while not self._insert(row):
            row = replace(row, id=f"{row.id}+")

    def add_record(self, record: Record) -> bool:
        """False if its id has one already."""
        values = _key(record), well_formed(record["input_hash"]), "error" in record
        return bool(self._run("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", values).rowcount)

    def has_record(self, record: Record) -> bool:
        return bool(self._count("records WHERE key = ?", _key(record)))

    def forget_failures(self, *, only_outdated: bool) -> int:
        """Returns how many. A failure is outdated once its row has been mended or removed."""
        which = _IS_OUTDATED if only_outdated else "true"
        return self._run(f"DELETE FROM records WHERE failed AND {which}").rowcount

    def outdated(self, most: int) -> tuple[int, list[str]]:
        """How many records are of rows that have since changed or gone, and some of their ids."""
        count = self._count(f"records WHERE {_IS_OUTDATED}")
        keys = self._run(f"SELECT key FROM records WHERE {_IS_OUTDATED} LIMIT ?", [count and most])
        return count, [key for (key,) in keys]

    def counts(self) -> tuple[int, int, int]:
        """Of all rows, those answered, and those that failed."""
        parts = "rows", "records WHERE NOT failed", "records WHERE failed"
        return self._count(parts[0]), self._count(parts[1]), self._count(parts[2])

    def to_do(self) -> Iterator[Row]:
        query = "SELECT number, body FROM rows WHERE key NOT IN (SELECT key FROM records)"
        for number, body in self._run(f"{query} ORDER BY number"):
            yield Row(number, *json.loads(body))

    def _insert(self, row: Row) -> bool:
        values = row.number, str(row.id), row.digest, json.dumps([row.id, row.turns, row.problem])
        return bool(self._run("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)", values).rowcount)

    def _count(self, what: str, *values: str) -> int:
        return int(self._run(f"SELECT count(*) FROM {what}", values).fetchone()[0])


def _key(record: Record) -> str:
    return well_formed(str(record["id"]))


@contextmanager
def temporary_index() -> Iterator[Index]:
    """SQLite removes its file even if the process is killed."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as database:
            database.executescript(f"PRAGMA temp_store = FILE; {_SCHEMA}")
            yield Index(database)
    except sqlite3.Error as error:
        message = f"The job's temporary index failed: {error}. Free some space, or set TMPDIR."
        raise LoadstoneError(message) from error
