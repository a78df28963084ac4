"""One connection, shared by the app's threads. It is opened when it is first needed."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.storage.migrations import STEPS, Steps, migrate


class Database:
    def __init__(self, path: Path | None, steps: Steps = STEPS, *, syncs: bool = True) -> None:
        """With no path, it is only ever in memory.

        Unless it `syncs`, writing is much faster, and a power cut may lose the latest writes.
        """
        self.path, self._steps, self._syncs = path, steps, syncs
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None

    @property
    def exists(self) -> bool:
        """Ask before reading, so that a command that only looks leaves no data folder behind."""
        return not self.path or self.path.exists()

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

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            try:
                self._connection = self._connection or self._open()
                yield self._connection
            except (sqlite3.Error, OSError) as error:
                message = f"{self.path} cannot be read or saved: {error}."
                raise LoadstoneError(message, "store_failed") from error

    def _open(self) -> sqlite3.Connection:
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        place = self.path or ":memory:"
        connection = sqlite3.connect(place, 30, isolation_level=None, check_same_thread=False)
        try:
            migrate(connection, self._steps)
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute(f"PRAGMA synchronous = {'FULL' if self._syncs else 'NORMAL'}")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA temp_store = MEMORY")  # a large sort leaves no text on disk
            connection.execute("PRAGMA secure_delete = ON")
        except BaseException:
            connection.close()
            raise
        return connection
