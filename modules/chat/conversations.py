"""Writes replies into chats. A reply belongs to the server, so no page can lose or misplace it."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Message
from modules.chat.replies import Ask, Replies
from modules.chat.store import ChatStore, StoredMessage

SAVE_SECONDS = 1.0


@dataclass
class _Reply:
    message: StoredMessage
    stopped: bool = False
    cancel: Callable[[], None] | None = None  # set once the model has the request
    ended: threading.Event = field(default_factory=threading.Event)


class Conversations:
    def __init__(self, store: ChatStore, replies: Replies) -> None:
        self._store, self._source = store, replies
        self._replies: dict[str, _Reply] = {}  # those being written, by chat

    def is_replying(self, chat_id: str) -> bool:
        return chat_id in self._replies

    def messages(self, chat_id: str, limit: int) -> list[StoredMessage]:
        """The end of a chat, with a running reply as it is now."""
        reply = self._replies.get(chat_id)  # first: it is saved before it is forgotten
        return [
            reply.message if reply and reply.message.id == message.id else _settled(message)
            for message in self._store.branch(chat_id, limit)
        ]

    def send(self, chat_id: str | None, last_seen: int | None, text: str) -> str:
        """Adds the user's message, to a new chat if none is named, and starts the reply."""
        if not text.strip():
            raise LoadstoneError("Type a message first.", "invalid_request")
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        with self._store.transaction():
            if chat_id:
                self._check_up_to_date(chat_id, last_seen)
            else:
                chat_id, last_seen = self._store.create_chat(text), None
            question = self._store.append(chat_id, last_seen, "user", text)
            reply = self._store.append(chat_id, question.id, "assistant", "", "writing")
        self._start(chat_id, reply)
        return chat_id

    def regenerate(self, chat_id: str, last_seen: int | None) -> None:
        """Writes another reply in place of the last, which stays in the tree."""
        with self._store.transaction():
            self._check_up_to_date(chat_id, last_seen)
            (last,) = self._store.branch(chat_id, 1)
            reply = self._store.append(chat_id, last.parent_id, "assistant", "", "writing")
        self._start(chat_id, reply)

    def stop(self, chat_id: str) -> None:
        if reply := self._replies.get(chat_id):
            reply.stopped = True
            if reply.cancel:
                reply.cancel()
            else:  # it is waiting for a model to load, and the user should not have to
                self._finish(chat_id, reply, "complete", finish_reason="cancelled")

    def delete(self, chat_id: str) -> None:
        self.stop(chat_id)
        self._store.delete_chat(chat_id)

    def close(self) -> None:
        """Stops every reply, and gives each a moment to save."""
        for chat_id, reply in list(self._replies.items()):
            self.stop(chat_id)
            reply.ended.wait(2)

    def _check_up_to_date(self, chat_id: str, last_seen: int | None) -> None:
        chat = self._store.chat(chat_id)
        if chat is None:
            raise LoadstoneError("This chat has been deleted. Start a new one.", "stale_chat")
        if self.is_replying(chat_id):
            raise LoadstoneError("Wait for the reply to end, or stop it.", "stale_chat")
        if chat.leaf_id != last_seen:
            message = "This chat went on in another window. It is up to date now; try again."
            raise LoadstoneError(message, "stale_chat")

    def _start(self, chat_id: str, message: StoredMessage) -> None:
        reply = self._replies[chat_id] = _Reply(message)
        threading.Thread(target=self._write, args=(chat_id, reply), daemon=True).start()

    def _write(self, chat_id: str, reply: _Reply) -> None:
        try:
            events = self._source.start(Ask("chat", self._history(chat_id), chat_id=chat_id))
            loaded = events.loaded
            reply.cancel = events.cancel
            if reply.stopped:
                events.cancel()
            details = {"model": loaded.model.name, "loader": loaded.plan.loader.id}
            reply.message = _with(reply.message, **details, model_warnings=loaded.warnings)
            saved_at = time.monotonic()
            for event in events:
                reply.message = _after(reply.message, event)
                if time.monotonic() - saved_at >= SAVE_SECONDS and not reply.ended.is_set():
                    self._store.save(reply.message)
                    saved_at = time.monotonic()
            self._finish(chat_id, reply, "complete")
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("A reply failed")
            if reply.cancel:
                reply.cancel()
            with suppress(LoadstoneError):  # the store itself may be what failed
                self._finish(chat_id, reply, "failed", error=str(error))

    def _history(self, chat_id: str) -> tuple[Message, ...]:
        branch = self._store.branch(chat_id)
        return tuple(Message(each.role, each.content) for each in branch if each.content)

    def _finish(self, chat_id: str, reply: _Reply, status: str, **details: object) -> None:
        if self._replies.get(chat_id) is not reply:
            return
        reply.message = dataclasses.replace(_with(reply.message, **details), status=status)
        try:
            self._store.save(reply.message)
        finally:
            self._replies.pop(chat_id, None)
            reply.ended.set()


def _after(message: StoredMessage, event: Event) -> StoredMessage:
    match event:
        case Delta(text, reasoning):
            content, reasoning = message.content + text, message.reasoning + reasoning
            return dataclasses.replace(message, content=content, reasoning=reasoning)
        case Accepted() | Done():
            return _with(message, **dataclasses.asdict(event))
    return message


def _with(message: StoredMessage, **details: object) -> StoredMessage:
    return dataclasses.replace(message, details=message.details | details)


def _settled(message: StoredMessage) -> StoredMessage:
    """A reply still marked as being written, that nobody is writing, was cut short."""
    if message.status != "writing":
        return message
    cut = _with(message, error="Loadstone closed before this reply was finished.")
    return dataclasses.replace(cut, status="failed")
