"""The database's schema, as numbered steps. A released step is never changed; add another.

The count of STEPS is the version of the whole data folder. So when any file there changes in a way
that an older Loadstone would misread, add a step, even an empty one.
"""

import sqlite3

from modules.storage.connections import version_of
from modules.storage.search import searchable

Steps = tuple[tuple[str, ...], ...]

_RECEIPTS = (
    "CREATE TABLE makings (digest TEXT PRIMARY KEY, value TEXT NOT NULL)",
    """CREATE TABLE receipts (
        id TEXT PRIMARY KEY,
        digest TEXT NOT NULL,  -- of its making, which many share
        details TEXT NOT NULL,
        texts BLOB
    )""",
    "CREATE INDEX receipts_by_making ON receipts (digest)",
    """CREATE TRIGGER drop_making AFTER DELETE ON receipts
    WHEN NOT EXISTS (SELECT 1 FROM receipts WHERE digest = old.digest)
    BEGIN DELETE FROM makings WHERE digest = old.digest; END""",
)
# The receipts of all but chats have a file of their own, which may be large and can be deleted.
RECEIPT_STEPS: Steps = (_RECEIPTS,)
STEPS: Steps = (
    (
        """CREATE TABLE chats (
            id TEXT PRIMARY KEY,
            title TEXT NOT NULL,
            leaf_id INTEGER,  -- the last message of the branch on show
            updated_at REAL NOT NULL
        )""",
        # parent_id does not cascade: SQLite gives up on that after 1,000 levels.
        """CREATE TABLE messages (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            chat_id TEXT NOT NULL REFERENCES chats (id) ON DELETE CASCADE,
            parent_id INTEGER,
            role TEXT NOT NULL,
            content TEXT NOT NULL,
            reasoning TEXT NOT NULL DEFAULT '',
            status TEXT NOT NULL,
            details TEXT NOT NULL DEFAULT '{}',
            created_at REAL NOT NULL
        )""",
        "CREATE INDEX messages_by_chat ON messages (chat_id, parent_id)",
        "CREATE INDEX chats_by_time ON chats (updated_at)",
        """CREATE TABLE records (
            kind TEXT NOT NULL,
            name TEXT NOT NULL,
            value TEXT NOT NULL,
            PRIMARY KEY (kind, name)
        )""",
    ),
    (
        "ALTER TABLE chats ADD setup TEXT NOT NULL DEFAULT '{}'",
        "ALTER TABLE chats ADD is_pinned INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE chats ADD is_named INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE chats ADD origin TEXT",
        "ALTER TABLE chats ADD deleted_at REAL",  # it can be brought back for a while
        "CREATE UNIQUE INDEX chats_by_origin ON chats (origin)",
        "ALTER TABLE messages ADD attachments TEXT NOT NULL DEFAULT '[]'",
        """CREATE TABLE prompts (
            message_id INTEGER PRIMARY KEY REFERENCES messages (id) ON DELETE CASCADE,
            text BLOB NOT NULL  -- UTF-8, through zlib
        )""",
        # A row for each message, with its id.
        "CREATE VIRTUAL TABLE search USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2')",
        "INSERT INTO search (rowid, text) SELECT id, searchable(content) FROM messages",
        """CREATE TRIGGER unindex AFTER DELETE ON messages
        BEGIN DELETE FROM search WHERE rowid = old.id; END""",
    ),
    (
        *_RECEIPTS,
        # A message that is copied, as into a fork, shares its receipts with the copy.
        """CREATE TABLE citations (
            message_id INTEGER NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
            receipt_id TEXT NOT NULL,
            PRIMARY KEY (message_id, receipt_id)
        )""",
        "CREATE INDEX citations_by_receipt ON citations (receipt_id)",
        """CREATE TRIGGER drop_receipt AFTER DELETE ON citations
        WHEN NOT EXISTS (SELECT 1 FROM citations WHERE receipt_id = old.receipt_id)
        BEGIN DELETE FROM receipts WHERE id = old.receipt_id; END""",
    ),
)


def migrate(database: sqlite3.Connection, steps: Steps = STEPS) -> None:
    """All of the missing steps are applied, or none."""
    database.create_function("searchable", 1, searchable)
    with database:
        database.execute("BEGIN IMMEDIATE")
        version = version_of(database)  # another process may just have done it
        for number, statements in enumerate(steps[version:], version + 1):
            for statement in statements:
                database.execute(statement)
            database.execute(f"PRAGMA user_version = {number}")
