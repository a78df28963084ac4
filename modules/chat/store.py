"""Chats in SQLite. Each is a tree of messages: a regenerated reply is a sibling of the old one."""

import json
import secrets
import time
from dataclasses import asdict, dataclass, field, replace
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
class Setup:
    """What a chat or a request has chosen. Unset is the default."""

    character: str | None = None
    persona: str | None = None
    preset: str | None = None


@dataclass(frozen=True)
class Chat:
    id: str
    title: str
    leaf_id: int | None
    setup: Setup


@dataclass(frozen=True)
class StoredMessage:
    id: int
    parent_id: int | None
    role: str
    content: str = ""
    reasoning: str = ""
    status: str = "complete"  # or writing, failed
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def for_model(self) -> str:
        """An extension may have made what the model reads differ from what the chat shows."""
        return str(self.details.get("for_model", self.content))

    @property
    def is_greeting(self) -> bool:
        return self.role == "assistant" and self.parent_id is None

    def with_texts(self, shown: str, for_model: str) -> "StoredMessage":
        differing = {} if shown == for_model else {"for_model": for_model}
        return replace(self, content=shown, details=self.details | differing)


class ChatStore:
    def __init__(self, database: Database) -> None:
        self._run, self.transaction = database.run, database.transaction

    def chats(self, limit: int = -1) -> list[Chat]:
        return self._chats("ORDER BY updated_at DESC LIMIT ?", limit)

    def chat(self, chat_id: str) -> Chat | None:
        return next(iter(self._chats("WHERE id = ?", chat_id)), None)

    def branch(self, chat_id: str, limit: int = 2**62) -> list[StoredMessage]:
        """The last `limit` messages of the branch on show, oldest first."""
        rows = self._run(_BRANCH, {"chat": chat_id, "limit": limit})
        return [StoredMessage(*row[:-1], details=json.loads(row[-1])) for row in rows]  # type: ignore[misc]

    def openings(self, chat_id: str) -> list[int]:
        """The versions of its first message."""
        query = "SELECT id FROM messages WHERE chat_id = ? AND parent_id IS NULL ORDER BY id"
        return [id_ for (id_,) in self._run(query, (chat_id,))]

    def create_chat(self, title: str) -> str:
        chat_id = secrets.token_hex(8)
        query = "INSERT INTO chats (id, title, updated_at) VALUES (?, ?, ?)"
        self._run(query, (chat_id, _shortened(title), time.time()))
        return chat_id

    def rename(self, chat_id: str, title: str) -> None:
        self._run("UPDATE chats SET title = ? WHERE id = ?", (_shortened(title), chat_id))

    def show(self, chat_id: str, leaf_id: int | None) -> None:
        self._run("UPDATE chats SET leaf_id = ? WHERE id = ?", (leaf_id, chat_id))

    def clear(self, chat_id: str) -> None:
        self._run("DELETE FROM messages WHERE chat_id = ?", (chat_id,))
        self.show(chat_id, None)

    def set_setup(self, chat_id: str, setup: Setup) -> None:
        self._run("UPDATE chats SET setup = ? WHERE id = ?", (json.dumps(asdict(setup)), chat_id))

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

    def _chats(self, clause: str, value: object) -> list[Chat]:
        rows = self._run(f"SELECT id, title, leaf_id, setup FROM chats {clause}", (value,))
        return [Chat(id_, title, leaf, Setup(**json.loads(s))) for id_, title, leaf, s in rows]


def _shortened(text: str) -> str:
    title = " ".join(text[: 10 * TITLE_LENGTH].split())
    return title if len(title) <= TITLE_LENGTH else title[: TITLE_LENGTH - 1].rstrip() + "…"
