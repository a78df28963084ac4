"""Chats in SQLite. Each is a tree of messages: a regenerated reply is a sibling of the old one."""

import json
import secrets
import time
from dataclasses import dataclass, field
from typing import Any

from modules.storage.database import Database

TITLE_LENGTH = 60

_BRANCH = """
    WITH RECURSIVE branch (id, depth) AS (
        SELECT leaf_id, 1 FROM chats WHERE id = :chat
        UNION ALL
        SELECT parent_id, depth + 1 FROM messages JOIN branch USING (id) WHERE depth < :limit
    )
    SELECT id, parent_id, role, content, reasoning, status, details
    FROM branch JOIN messages USING (id) ORDER BY depth DESC
"""


@dataclass(frozen=True)
class Chat:
    id: str
    title: str
    leaf_id: int | None


@dataclass(frozen=True)
class StoredMessage:
    id: int
    parent_id: int | None
    role: str
    content: str = ""
    reasoning: str = ""
    status: str = "complete"  # or writing, failed
    details: dict[str, Any] = field(default_factory=dict)


class ChatStore:
    def __init__(self, database: Database) -> None:
        self._run, self.transaction = database.run, database.transaction

    def chats(self, limit: int = -1) -> list[Chat]:
        query = "SELECT id, title, leaf_id FROM chats ORDER BY updated_at DESC LIMIT ?"
        return [Chat(*row) for row in self._run(query, (limit,))]

    def chat(self, chat_id: str) -> Chat | None:
        rows = self._run("SELECT id, title, leaf_id FROM chats WHERE id = ?", (chat_id,))
        return Chat(*rows[0]) if rows else None

    def branch(self, chat_id: str, limit: int = 2**62) -> list[StoredMessage]:
        """The last `limit` messages of the branch on show, oldest first."""
        rows = self._run(_BRANCH, {"chat": chat_id, "limit": limit})
        return [StoredMessage(*row[:-1], details=json.loads(row[-1])) for row in rows]  # type: ignore[misc]

    def create_chat(self, first_text: str) -> str:
        chat_id, title = secrets.token_hex(8), " ".join(first_text[: 10 * TITLE_LENGTH].split())
        if len(title) > TITLE_LENGTH:
            title = title[: TITLE_LENGTH - 1].rstrip() + "…"
        self._run("INSERT INTO chats VALUES (?, ?, NULL, ?)", (chat_id, title, time.time()))
        return chat_id

    def delete_chat(self, chat_id: str) -> None:
        self._run("DELETE FROM chats WHERE id = ?", (chat_id,))

    def append(
        self, chat_id: str, parent_id: int | None, role: str, content: str, status: str = "complete"
    ) -> StoredMessage:
        """Adds a message, which becomes the end of the branch on show."""
        with self.transaction():
            self._run(
                "INSERT INTO messages (chat_id, parent_id, role, content, status, created_at) "
                "VALUES (?, ?, ?, ?, ?, ?)",
                (chat_id, parent_id, role, content, status, time.time()),
            )
            ((message_id,),) = self._run("SELECT last_insert_rowid()")
            query = "UPDATE chats SET leaf_id = ?, updated_at = ? WHERE id = ?"
            self._run(query, (message_id, time.time(), chat_id))
        return StoredMessage(message_id, parent_id, role, content, status=status)

    def save(self, message: StoredMessage) -> None:
        details = json.dumps(message.details)
        self._run(
            "UPDATE messages SET content = ?, reasoning = ?, status = ?, details = ? WHERE id = ?",
            (message.content, message.reasoning, message.status, details, message.id),
        )
