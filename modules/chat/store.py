"""Chats in SQLite."""

import json
import secrets
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

from modules.chat.chats import Attachment, Chat, Setup, StoredMessage, WholeChat
from modules.receipts.store import ReceiptStore
from modules.storage.database import Database
from modules.storage.search import searchable

_CHAT = "id, title, leaf_id, setup, updated_at, is_pinned, is_named, origin"
_MESSAGE = "id, parent_id, role, content, reasoning, status, details, attachments, created_at"
_UPWARDS = """
    WITH RECURSIVE branch (id, depth) AS (
        SELECT coalesce(:end, leaf_id), 1 FROM chats WHERE id = :chat
        UNION ALL
        SELECT parent_id, depth + 1 FROM messages JOIN branch USING (id) WHERE depth < :limit
    )
    SELECT {} FROM branch CROSS JOIN messages USING (id) WHERE chat_id = :chat ORDER BY depth DESC
"""
_BRANCH = _UPWARDS.format(_MESSAGE)
_OUTLINE = _UPWARDS.format(
    "id, role != 'system' AND "
    "(coalesce(json_extract(details, '$.for_model'), content) != '' OR attachments != '[]')"
)
_BELOW = """
    WITH RECURSIVE below (id) AS (
        SELECT id FROM messages WHERE id = :id AND chat_id = :chat
        UNION ALL
        SELECT m.id FROM below CROSS JOIN messages m ON m.chat_id = :chat AND m.parent_id = below.id
    )
"""


class ChatStore:
    def __init__(self, database: Database, id_prefix: str = "") -> None:
        self.run, self.transaction = database.run, database.transaction
        self.undisturbed = database.undisturbed
        self._id_prefix = id_prefix
        self.receipts = ReceiptStore(database)
        self.on_removal: Callable[[str], object] = lambda _: None  # of text from that chat

    @property
    def revision(self) -> tuple[int, int]:
        """Changes with every write, another process's too."""
        ((own, others),) = self.run("SELECT total_changes(), data_version FROM pragma_data_version")
        return own, others

    # Chats

    def chats(self, limit: int = -1) -> list[Chat]:
        """Pinned ones first, then the latest."""
        return self.chats_where("1 ORDER BY is_pinned DESC, updated_at DESC LIMIT ?", limit)

    def ids(self) -> list[str]:
        return [id_ for (id_,) in self.run("SELECT id FROM chats WHERE deleted_at IS NULL")]

    def chat(self, chat_id: str) -> Chat | None:
        return next(iter(self.chats_where("id = ?", chat_id)), None)

    def chats_where(self, clause: str, *values: object) -> list[Chat]:
        rows = self.run(f"SELECT {_CHAT} FROM chats WHERE deleted_at IS NULL AND {clause}", values)
        return [
            Chat(id_, title, leaf, Setup(**json.loads(setup)), at, bool(pin), bool(named), origin)
            for id_, title, leaf, setup, at, pin, named, origin in rows
        ]

    def create_chat(self, title: str, chat_id: str = "") -> str:
        chat_id = chat_id or self._id_prefix + secrets.token_hex(8)
        query = "INSERT INTO chats (id, title, updated_at) VALUES (?, ?, ?)"
        self.run(query, (chat_id, title, time.time()))
        return chat_id

    def update(self, chat_id: str, **fields: Any) -> None:
        """Each is a field of `Chat`, or `deleted_at`."""
        if "setup" in fields:
            fields["setup"] = json.dumps({k: v for k, v in asdict(fields["setup"]).items() if v})
        assignments = ", ".join(f"{name} = :{name}" for name in fields)
        self.run(f"UPDATE chats SET {assignments} WHERE id = :chat", fields | {"chat": chat_id})

    def purge(self, deleted_before: float) -> None:
        self.run("DELETE FROM chats WHERE deleted_at <= ?", (deleted_before,))

    def whole(self, chat: Chat) -> WholeChat:
        query = f"SELECT {_MESSAGE} FROM messages WHERE chat_id = ? ORDER BY id"
        return WholeChat(chat, [*map(_message, self.run(query, (chat.id,)))])

    def add(self, whole: WholeChat, *, keep_id: bool = False) -> str:
        """A copy with ids of its own, whole or not at all."""
        chat = whole.chat
        with self.transaction():
            chat_id = chat.id if keep_id else ""
            query = "DELETE FROM chats WHERE (origin = ? OR id = ?) AND deleted_at IS NOT NULL"
            self.run(query, (chat.origin, chat_id))
            chat_id = self.create_chat(chat.title, chat_id)
            ids = self.copy(chat_id, whole.messages, {})
            leaf_id = ids.get(chat.leaf_id or 0, max(ids.values(), default=None))
            kept = {name: getattr(chat, name) for name in ("setup", "is_pinned", "is_named")}
            updated_at = chat.updated_at or time.time()
            self.update(chat_id, leaf_id=leaf_id, updated_at=updated_at, origin=chat.origin, **kept)
        return chat_id

    # Messages

    def branch(
        self, chat_id: str, limit: int = 2**62, end: int | None = None
    ) -> list[StoredMessage]:
        """The last `limit` messages up to `end`, or else of the branch on show. Oldest first."""
        return [*map(_message, self.run(_BRANCH, {"chat": chat_id, "limit": limit, "end": end}))]

    def outline(self, chat_id: str, end: int | None) -> dict[int, bool]:
        """The ids of a branch, oldest first, and whether `dropped_messages` counts each."""
        return dict(self.run(_OUTLINE, {"chat": chat_id, "limit": 2**62, "end": end}))

    def message(self, chat_id: str, message_id: int) -> StoredMessage | None:
        return next(iter(self.branch(chat_id, 1, message_id)), None)

    def has_message(self, chat_id: str, clause: str) -> bool:
        query = f"SELECT 1 FROM messages WHERE chat_id = ? AND {clause} LIMIT 1"
        return bool(self.run(query, (chat_id,)))

    def children(self, chat_id: str, parent_id: int | None) -> list[int]:
        """The versions of the message that follows, oldest first."""
        query = "SELECT id FROM messages WHERE chat_id = ? AND parent_id IS ? ORDER BY id"
        return [id_ for (id_,) in self.run(query, (chat_id, parent_id))]

    def append(
        self,
        chat_id: str,
        parent_id: int | None,
        role: str,
        content: str,
        status: str = "complete",
        **fields: Any,
    ) -> StoredMessage:
        """Adds a message, which becomes the end of the branch on show."""
        with self.transaction():
            message = StoredMessage(0, parent_id, role, content, status=status, **fields)
            message = self._insert(chat_id, message)
            self.update(chat_id, leaf_id=message.id, updated_at=time.time())
        return message

    def copy(
        self, chat_id: str, messages: Sequence[StoredMessage], ids: dict[int, int]
    ) -> dict[int, int]:
        """`ids` maps old to new, and gains these. A message whose parent it lacks is a root."""
        with self.transaction():
            for each in messages:
                parent_id = None if each.parent_id is None else ids.get(each.parent_id)
                ids[each.id] = self._insert(chat_id, replace(each, parent_id=parent_id)).id
        return ids

    def save(self, message: StoredMessage) -> None:
        values = message.content, message.reasoning, message.status, json.dumps(message.details)
        query = "UPDATE messages SET content = ?, reasoning = ?, status = ?, details = ?"
        with self.transaction():
            self.run(f"{query} WHERE id = ?", (*values, message.id))
            query = "UPDATE search SET text = ? WHERE rowid = ?"
            self.run(query, (_indexed(message), message.id))

    def show(self, chat_id: str, message_id: int | None) -> None:
        """Shows the newest branch through a message."""
        ((leaf_id,),) = self.run(f"{_BELOW} SELECT max(id) FROM below", _at(chat_id, message_id))
        self.update(chat_id, leaf_id=leaf_id)

    def remove(self, chat_id: str, message: StoredMessage, *, with_later: bool) -> None:
        """Unless the later messages go too, they move up. The caller says what is shown next."""
        with self.transaction():
            has_text = message.content or message.reasoning or message.attachments
            if has_text or (with_later and self.children(chat_id, message.id)):
                self.on_removal(chat_id)
            if not with_later:
                query = "UPDATE messages SET parent_id = ? WHERE chat_id = ? AND parent_id = ?"
                self.run(query, (message.parent_id, chat_id, message.id))
            query = f"{_BELOW} DELETE FROM messages WHERE id IN below"
            self.run(query, _at(chat_id, message.id))

    def save_prompt(self, message_id: int, prompt: str) -> None:
        query = "REPLACE INTO prompts SELECT id, ? FROM messages WHERE id = ?"
        self.run(query, (zlib.compress(prompt.encode()), message_id))

    def prompt(self, message_id: int) -> str | None:
        """Exactly what the model read for a reply. An imported or edited one has none."""
        rows = self.run("SELECT text FROM prompts WHERE message_id = ?", (message_id,))
        return zlib.decompress(rows[0][0]).decode() if rows else None

    def _insert(self, chat_id: str, message: StoredMessage) -> StoredMessage:
        each = replace(message, created_at=message.created_at or time.time())
        texts = each.role, each.content, each.reasoning, each.status
        extras = json.dumps(each.details), json.dumps([*map(asdict, each.attachments)])
        values = chat_id, None, each.parent_id, *texts, *extras, each.created_at
        self.run(f"INSERT INTO messages (chat_id, {_MESSAGE}) VALUES ({'?, ' * 9}?)", values)
        ((message_id,),) = self.run("SELECT last_insert_rowid()")
        self.run("INSERT INTO search (rowid, text) VALUES (?, ?)", (message_id, _indexed(each)))
        for receipt_id in each.receipts:
            self.receipts.cite(receipt_id, message_id)
        return replace(each, id=message_id)


def _at(chat_id: str, message_id: int | None) -> dict[str, object]:
    return {"chat": chat_id, "id": message_id}


def _indexed(message: StoredMessage) -> str:
    return searchable(" ".join([message.content, *(each.name for each in message.attachments)]))


def _message(row: tuple[Any, ...]) -> StoredMessage:
    id_, parent_id, role, content, reasoning, status, details, files, created_at = row
    attachments = tuple(Attachment(**each) for each in json.loads(files))
    texts = role, content, reasoning, status
    return StoredMessage(id_, parent_id, *texts, json.loads(details), attachments, created_at)
