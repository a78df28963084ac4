"""Copies every row that can still be read from a damaged database into a sound one."""

import json
import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from modules.storage.connections import FAULTS, connect, version_of
from modules.storage.migrations import Steps, migrate

TABLES = ("chats", "messages", "prompts", "makings", "receipts", "citations", "records")
LAST_ROW = 2**40

# SQLite cannot tell when the inside of a value is damaged, but its reader can.
_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("setup", "details", "attachments", "value"), json.loads),
    **dict.fromkeys(("text", "texts"), zlib.decompress),
}
# What was lost leaves no gap that would hide the rest of a chat.
_MENDS = (
    """INSERT INTO chats (id, title, updated_at)
    SELECT chat_id, 'Recovered chat', max(created_at) FROM messages
    WHERE chat_id NOT IN (SELECT id FROM chats) GROUP BY chat_id""",
    """UPDATE messages AS m
    SET parent_id = (SELECT max(id) FROM messages WHERE chat_id = m.chat_id AND id < m.id)
    WHERE parent_id >= id OR parent_id NOT IN (SELECT id FROM messages)""",
    """UPDATE chats SET leaf_id = (SELECT max(id) FROM messages WHERE chat_id = chats.id)
    WHERE leaf_id IS NULL OR leaf_id NOT IN (SELECT id FROM messages)
    OR leaf_id IN (SELECT parent_id FROM messages)""",
    "DELETE FROM prompts WHERE message_id NOT IN (SELECT id FROM messages)",
    "DELETE FROM citations WHERE message_id NOT IN (SELECT id FROM messages)",
    "DELETE FROM search",
    """INSERT INTO search (rowid, text) SELECT id, searchable(content || coalesce((
        SELECT ' ' || group_concat(json_extract(value, '$.name'), ' ') FROM json_each(attachments)
    ), '')) FROM messages""",
)


def salvage(broken: Path, sound: Path, steps: Steps) -> None:
    """Both are scratch copies. Where both have a row, the damaged one's is the later, and wins."""
    if not (source := _opened(broken)):
        _lend_first_page(sound, broken, steps)
        if not (source := _opened(broken)):
            return
    with closing(source), closing(connect(sound)) as target:
        migrate(target, steps[: version_of(source)] or steps)  # damage may have stopped an upgrade
        with target:
            target.execute("BEGIN")
            for table in TABLES:
                _copy(source, target, table)
        migrate(target, steps)
        for mend in _MENDS if _columns(target, "chats") else ():
            target.execute(mend)


def _opened(broken: Path) -> sqlite3.Connection | None:
    """None if it no longer says where its tables are."""
    source = connect(broken)
    with suppress(*FAULTS, MemoryError):
        source.execute("PRAGMA locking_mode = EXCLUSIVE")  # so it needs no room on the disk
        source.execute("PRAGMA writable_schema = ON")  # or a file that was cut short is refused
        source.execute("SELECT rootpage FROM sqlite_master LIMIT 1")
        return source
    source.close()
    return None


def _lend_first_page(sound: Path, broken: Path, steps: Steps) -> None:
    """The same steps put the tables in the same places."""
    with closing(connect(sound)) as lender:
        if not version_of(lender):
            migrate(lender, steps)
        ((size,),) = lender.execute("PRAGMA page_size").fetchall()
    with sound.open("rb") as file:
        page = bytearray(file.read(size))
    page[28:32] = bytes(4)  # its count of pages, for which SQLite then looks at the file's size
    with broken.open("r+b") as file:
        file.write(page)


def _copy(source: sqlite3.Connection, target: sqlite3.Connection, table: str) -> None:
    kinds = _columns(target, table)
    insert = f"REPLACE INTO {table} VALUES ({', '.join('?' * len(kinds))})"
    for row in _readable_rows(source, table) if kinds else ():
        with suppress(ValueError, TypeError, RecursionError, zlib.error, sqlite3.IntegrityError):
            for (name, kind), value in zip(kinds.items(), row, strict=True):
                if value is not None:
                    _check(name, kind, value)
            target.execute(insert, row)


def _check(name: str, kind: str, value: object) -> None:
    if not isinstance(value, {"TEXT": str, "BLOB": bytes}.get(kind, int | float)):
        raise TypeError(name)
    if name in _READERS:
        _READERS[name](value)


def _columns(connection: sqlite3.Connection, table: str) -> dict[str, str]:
    """Their types, by name. Empty for a table that this kind of database lacks."""
    return dict(connection.execute("SELECT name, type FROM pragma_table_info(?)", (table,)))


def _readable_rows(source: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    """Steps over damage: a row at a time at first, and then ever faster."""
    query = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
    at = misses = 0
    while at < LAST_ROW:
        try:
            if not (found := source.execute(query, (at,)).fetchone()):
                return
        except (*FAULTS, MemoryError):
            at, misses = at + 2 ** (misses // 200), misses + 1
        else:
            yield found[1:]
            at, misses = max(at, found[0]) + 1, 0
