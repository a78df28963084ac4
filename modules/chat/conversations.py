"""Writes replies into chats. A reply belongs to the server, so no page can lose or misplace it."""

import dataclasses
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Message, Note, well_formed
from modules.chat.replies import Ask, Replies, Reply
from modules.chat.store import Chat, ChatStore, Setup, StoredMessage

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
        text = well_formed(text)
        with self._store.transaction():
            if not chat_id:
                chat_id, last_seen = self._store.create_chat(""), None
            chat = self._up_to_date(chat_id, last_seen)
            if not self._has_begun(chat_id):
                self._store.rename(chat_id, f"{chat.title}: {text}" if chat.title else text)
            question = self._store.append(chat_id, last_seen, "user", text)
            reply = self._store.append(chat_id, question.id, "assistant", "", "writing")
        self._start(chat, reply)
        return chat_id

    def set_up(self, chat_id: str | None, setup: Setup) -> str:
        """For a new chat if none is named. Until the user has spoken, it is greeted afresh."""
        chat = self._store.chat(chat_id) if chat_id else None
        has_same_cast = chat and dataclasses.replace(chat.setup, preset=setup.preset) == setup
        if chat and (has_same_cast or self._has_begun(chat.id)):
            self._store.set_setup(chat.id, setup)
            return chat.id
        name, greetings = self._source.opening(setup)  # runs extensions, so before the transaction
        with self._store.transaction():
            chat_id = chat.id if chat else self._store.create_chat("")
            self._store.set_setup(chat_id, setup)
            if not self._has_begun(chat_id):
                self._store.rename(chat_id, name)
                self._store.clear(chat_id)
                for text, shown in greetings:
                    greeting = self._store.append(chat_id, None, "assistant", text)
                    self._store.save(greeting.with_texts(shown, text))
                self._store.show(chat_id, min(self._store.openings(chat_id), default=None))
        return chat_id

    def start(self, leaving: str | None, character: str) -> str:
        """A new chat with a character. One that the user is leaving unused is used for it."""
        is_unused = leaving and not self._has_begun(leaving)
        return self.set_up(leaving if is_unused else None, Setup(character))

    def choose_greeting(self, chat_id: str, last_seen: int | None, greeting_id: int) -> None:
        with self._store.transaction():
            self._up_to_date(chat_id, last_seen)
            if not self._has_begun(chat_id) and greeting_id in self._store.openings(chat_id):
                self._store.show(chat_id, greeting_id)

    def regenerate(self, chat_id: str, last_seen: int | None) -> None:
        """Writes another reply in place of the last, which stays in the tree."""
        with self._store.transaction():
            chat = self._up_to_date(chat_id, last_seen)
            if not self._has_begun(chat_id):
                raise LoadstoneError("There is no reply to write again.", "invalid_request")
            (last,) = self._store.branch(chat_id, 1)
            reply = self._store.append(chat_id, last.parent_id, "assistant", "", "writing")
        self._start(chat, reply)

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

    def _has_begun(self, chat_id: str) -> bool:
        return any(not message.is_greeting for message in self._store.branch(chat_id, 1))

    def _up_to_date(self, chat_id: str, last_seen: int | None) -> Chat:
        chat = self._store.chat(chat_id)
        if chat is None:
            raise LoadstoneError("This chat has been deleted. Start a new one.", "stale_chat")
        if self.is_replying(chat_id):
            raise LoadstoneError("Wait for the reply to end, or stop it.", "stale_chat")
        if chat.leaf_id != last_seen:
            message = "This chat went on in another window. It is up to date now; try again."
            raise LoadstoneError(message, "stale_chat")
        return chat

    def _start(self, chat: Chat, message: StoredMessage) -> None:
        history = self._store.branch(chat.id)[:-1]  # now, since the chat may move on or be deleted
        reply = self._replies[chat.id] = _Reply(message)
        threading.Thread(target=self._write, args=(chat, history, reply), daemon=True).start()

    def _write(self, chat: Chat, history: list[StoredMessage], reply: _Reply) -> None:
        chat_id = chat.id
        try:
            events = self._ask(chat, history)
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
            if events.output is not None:
                reply.message = reply.message.with_texts(events.output, reply.message.content)
            self._finish(chat_id, reply, "complete")
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("A reply failed")
            if reply.cancel:
                reply.cancel()
            with suppress(LoadstoneError):  # the store itself may be what failed
                self._finish(chat_id, reply, "failed", error=str(error))

    def _ask(self, chat: Chat, history: list[StoredMessage]) -> Reply:
        """Extensions change a question once, and the chat keeps what they made of it."""
        messages = tuple(Message(each.role, each.for_model) for each in history if each.for_model)
        question = history[-1]
        is_new = not question.details.get("is_asked")
        ask = Ask("chat", messages, chat.setup, chat_id=chat.id, is_new=is_new)
        reply = self._source.start(ask)
        if reply.input:
            changed = question.with_texts(reply.input.shown, reply.input.text)
            typed = {} if changed.content == question.content else {"typed": question.content}
            self._store.save(_with(changed, is_asked=True, **typed))
        return reply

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
        case Note(extension, value):
            notes = message.details.get("notes", {})
            return _with(message, notes=notes | {extension: [*notes.get(extension, []), value]})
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
