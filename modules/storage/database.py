"""One connection, shared by the app's threads. It is opened when it is first needed."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from modules.files import written_whole
from modules.locks import share
from modules.storage.auto_backups import AutoBackups
from modules.storage.connections import (
    FAULTS,
    SMALLEST_PAGE,
    beside,
    check_sound,
    connect,
    connect_untouched,
    size_of,
    version_of,
)
from modules.storage.failures import FAILED, StoreError, damaged, explained, is_read_only, too_new
from modules.storage.migrations import STEPS, Steps, migrate


class Database:
    def __init__(
        self, path: Path | None, steps: Steps = STEPS, *, is_precious: bool = True
    ) -> None:
        """With no path, it is only ever in memory.

        Unless it `is_precious` it has no backups, writing is much faster, and a power cut may lose
        the latest writes.
        """
        self.path, self.steps, self._is_precious = path, steps, is_precious
        self.backups = AutoBackups(path) if path and is_precious else None
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened = ExitStack()
        self._is_stopgap = False

    @property
    def exists(self) -> bool:
        """Or did once. Ask before reading, so that a mere look leaves no data folder behind."""
        if not self.path or self._connection:
            return True
        with explained(self.path):
            has_trace = self.path.exists() or size_of(beside(self.path, "-wal"))
            return bool(has_trace or (self.backups and self.backups.newest))

    @property
    def is_open(self) -> bool:
        return bool(self._connection)

    def run(self, query: str, values: Any = ()) -> list[Any]:
        with self._connected() as connection:
            return connection.execute(query, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of it."""
        with self._connected() as connection:
            if connection.in_transaction:
                yield
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                yield

    def undisturbed(self) -> AbstractContextManager[object]:
        """No other thread of ours reads or writes during the block."""
        return self._lock

    def refuse_newer(self) -> None:
        """Any other trouble is left for whoever needs the database."""
        if not self.path or size_of(self.path) < SMALLEST_PAGE:
            return
        with suppress(*FAULTS), closing(connect_untouched(self.path)) as connection:
            if version_of(connection) > len(self.steps):
                raise too_new(self.path)

    def check(self, *, with_search: bool = False) -> None:
        """Reads all of it, on a connection of its own, and raises what is wrong."""
        if self.exists:
            own = Database(self.path, self.steps, is_precious=self._is_precious)
            with closing(own), own._connected() as connection:
                check_sound(connection, with_search=with_search)

    def close(self) -> None:
        """For good: a thread that is still at work gets an error."""
        with self._lock:
            self._opened.close()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock, explained(self.path):
            connection = self._connection = self._connection or self._open()
            try:
                yield connection
            finally:
                if self._is_stopgap and not connection.in_transaction:
                    self._opened.close()
                    self._connection, self._is_stopgap = None, False

    def _open(self) -> sqlite3.Connection:
        try:
            return self._open_to_write()
        except StoreError as error:
            if error.code != FAILED or not self.path:
                raise
            # On a full or read-only disk it can still be read. The next call tries again.
            with suppress(*FAULTS), ExitStack() as opened:
                connection = opened.enter_context(closing(connect_untouched(self.path)))
                if version_of(connection) == len(self.steps):
                    self._opened, self._is_stopgap = opened.pop_all(), True
                    return connection
            raise

    def _open_to_write(self) -> sqlite3.Connection:
        with explained(self.path), ExitStack() as opened:
            if self.path:
                self._prepare(self.path)
                opened.callback(share(in_use_lock(self.path)))
            connection = opened.enter_context(closing(connect(self.path)))
            if (version := version_of(connection)) < len(self.steps):
                if version and self.backups:
                    self.backups.take()
                migrate(connection, self.steps)
                connection.execute("PRAGMA wal_checkpoint")  # an older version looks in the file
            if self.path and version_of(connection) > len(self.steps):
                raise too_new(self.path)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._is_precious else 'NORMAL'}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA temp_store = MEMORY")  # a large sort leaves no text on disk
            connection.execute("PRAGMA secure_delete = ON")
            self._opened = opened.pop_all()
        return connection

    def _prepare(self, path: Path) -> None:
        """A new file arrives whole, so an empty one is damage."""
        if not self.exists:
            path.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), written_whole(path, overwrite=False) as partial:
                make_current(partial, self.steps)
        if not path.exists():
            raise damaged(path, "is missing")
        if path.stat().st_size < SMALLEST_PAGE:
            raise damaged(path, "is damaged (it is empty, or nearly so)")
        self.refuse_newer()
        if is_read_only(path):  # SQLite would open it so, and keep it so
            raise PermissionError


def make_current(partial: Path, steps: Steps) -> None:
    """Readies an empty file, or a copy of a backup, which nobody else has open."""
    with closing(connect(partial)) as connection:
        connection.execute("PRAGMA synchronous = OFF")  # it is synced as it gets its name
        connection.execute("PRAGMA journal_mode = MEMORY")
        migrate(connection, steps)
        connection.execute("PRAGMA journal_mode = WAL")


def in_use_lock(path: Path) -> Path:
    """Everyone who has the database open shares this, and a recovery needs it alone."""
    return beside(path, ".lock")
