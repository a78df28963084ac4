"""Small JSON values of one kind, by name."""

import json
from typing import Any

from modules.storage.database import Database
from modules.storage.failures import damaged


class Records:
    def __init__(self, database: Database, kind: str) -> None:
        self._database, self._kind = database, kind

    def get(self, name: str) -> Any:
        rows = self._read("AND name = ?", _storable(name))
        return self._parsed(rows[0][1]) if rows else None

    def values(self) -> list[Any]:
        return [*self.by_name().values()]

    def by_name(self) -> dict[str, Any]:
        """Oldest first."""
        return {name: self._parsed(value) for name, value in self._read("ORDER BY rowid")}

    def set(self, name: str, value: Any) -> None:
        query = "INSERT INTO records VALUES (?, ?, ?) ON CONFLICT (kind, name) "
        query += "DO UPDATE SET value = excluded.value"
        self._database.run(query, (self._kind, _storable(name), json.dumps(value)))

    def delete(self, name: str) -> None:
        query = "DELETE FROM records WHERE kind = ? AND name = ?"
        self._database.run(query, (self._kind, _storable(name)))

    def _parsed(self, stored: str) -> Any:
        try:
            return json.loads(stored)
        except (ValueError, TypeError):
            assert self._database.path  # memory is never damaged
            raise damaged(self._database.path, "is damaged (a setting cannot be read)") from None

    def _read(self, clause: str, *values: str) -> list[Any]:
        if not self._database.exists:
            return []
        query = f"SELECT name, value FROM records WHERE kind = ? {clause}"
        return self._database.run(query, (self._kind, *values))


def as_stored(value: dict[str, Any]) -> dict[str, Any]:
    """Tuples become lists, so that a new value equals a stored one."""
    return dict(json.loads(json.dumps(value)))


def _storable(name: str) -> str:
    """A name may be a path, which need not be valid Unicode."""
    return name.encode(errors="backslashreplace").decode()
