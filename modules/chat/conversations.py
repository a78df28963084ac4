"""What a user does to the messages of a chat.

A change names the last message that its page saw, and is refused if the chat has moved on.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.chat.archive import Archive
from modules.chat.chats import Attachment, Chat, Setup, StoredMessage, WholeChat
from modules.chat.replies import Replies
from modules.chat.store import ChatStore
from modules.chat.titles import title_for
from modules.chat.writer import Writer

# What a reply's details say of how it ended.
_ENDING = ("finish_reason", "error", "warnings")


class Conversations:
    def __init__(self, archive: Archive, replies: Replies) -> None:
        self._archive, self._replies = archive, replies
        self.writer = Writer(replies)

    def is_replying(self, chat_id: str) -> bool:
        return bool(self.writer.running(chat_id))

    def messages(self, chat_id: str, limit: int, end: int | None = None) -> list[StoredMessage]:
        """As `ChatStore.branch`, with a running or unsaved reply as it is now."""
        store = self._archive.store_of(chat_id)
        with store.undisturbed():  # no reply begins meanwhile, or is saved as it ends
            live = {each.message.id: each.shown for each in self.writer.unsaved(chat_id)}
            branch = store.branch(chat_id, limit, end)
        return [live.get(message.id) or _settled(message) for message in branch]

    def send(
        self,
        chat_id: str | None,
        last_seen: int | None,
        text: str,
        attachments: Sequence[Attachment] = (),
    ) -> str:
        """Adds the user's message, to a new chat if none is named, and starts the reply."""
        text = _said(text, attachments)
        if not chat_id:
            chat_id, last_seen = self._archive.create(), None
        with self._answering(chat_id, last_seen) as (store, chat, answers):
            if not (chat.is_named or store.has_message(chat_id, "role = 'user'")):
                name = chat.title.partition(": ")[0] if chat.setup.character else ""
                store.update(chat_id, title=title_for(text or attachments[0].name, name))
            _settle_comparison(store, chat)
            question = store.append(chat_id, last_seen, "user", text, attachments=(*attachments,))
            answers += _add_answers(store, chat, question.id)
        return chat_id

    def regenerate(
        self, chat_id: str, last_seen: int | None, message_id: int | None = None
    ) -> None:
        """Another version of a reply, or a first one to a question. Unset, the last message."""
        with self._answering(chat_id, last_seen) as (store, chat, answers):
            message = _found(store, chat_id, message_id or last_seen)
            if message.is_greeting:
                raise LoadstoneError("A greeting cannot be written again.", "invalid_request")
            _settle_comparison(store, chat)
            if message.id == last_seen and _is_empty_failure(message):
                store.remove(chat_id, message, with_later=True)  # it is no version to go back to
            parent_id = message.parent_id if message.role == "assistant" else message.id
            answers += _add_answers(store, chat, parent_id)

    def go_on(self, chat_id: str, last_seen: int | None) -> None:
        """Continues the last reply, in place."""
        with self._answering(chat_id, last_seen) as (store, _, answers):
            if (message := _found(store, chat_id, last_seen)).role != "assistant":
                raise LoadstoneError("There is no reply to continue.", "invalid_request")
            if not message.for_model:  # it was hidden from the model, which would start afresh
                message = message.without("for_model")
            store.save(message := replace(message.without(*_ENDING), status="writing"))
            answers.append(message)

    def edit(
        self, chat_id: str, last_seen: int | None, message_id: int, text: str, *, answer: bool
    ) -> None:
        """Makes a new version. It gets a new `answer`, or else a copy of what followed the old."""
        with self._answering(chat_id, last_seen) as (store, chat, answers):
            old = _found(store, chat_id, message_id)
            later = [each for each in store.branch(chat_id) if each.id > old.id]
            _settle_comparison(store, chat)
            new = store.append(
                chat_id,
                old.parent_id,
                old.role,
                _said(text, old.attachments),
                reasoning=old.reasoning,
                attachments=old.attachments,
                details={"edited": True},
            )
            if answer and old.role == "user":
                answers += _add_answers(store, chat, new.id)
            elif later and later[0].parent_id == old.id:
                store.copy(chat_id, [each.without("versus") for each in later], {old.id: new.id})
                store.show(chat_id, new.id)

    def choose(self, chat_id: str, last_seen: int | None, message_id: int) -> None:
        """Shows another version, or keeps one of two answers. The other stays as a version."""
        with self._changing(chat_id, last_seen) as (store, chat):
            _settle_comparison(store, chat)
            store.show(chat_id, _found(store, chat_id, message_id).id)

    def remove(self, chat_id: str, last_seen: int | None, message_id: int) -> None:
        """One of several versions takes its branch with it. An only one leaves what followed."""
        with self._changing(chat_id, last_seen) as (store, chat):
            message = _found(store, chat_id, message_id)
            others = [
                id_ for id_ in store.children(chat_id, message.parent_id) if id_ != message.id
            ]
            _settle_comparison(store, chat)
            store.remove(chat_id, message, with_later=bool(others))
            if not store.branch(chat_id, 1):
                store.show(chat_id, others[-1] if others else message.parent_id)

    def fork(self, chat_id: str, message_id: int) -> str:
        """A new chat, from the branch up to a message."""
        store, chat = self._archive.store_of(chat_id), self._archive.existing(chat_id)
        branch = self.messages(chat_id, 2**62, _found(store, chat_id, message_id).id)
        copy = Chat("", f"{chat.title} (branch)", setup=chat.setup, is_named=True)
        return store.add(WholeChat(copy, [each.without("versus") for each in branch]))

    def set_up(self, chat_id: str | None, setup: Setup) -> str:
        """For a new chat if none is named. Until the user has spoken, it is greeted afresh."""
        chat = self._archive.chat(chat_id or "")
        store = self._archive.store_of(chat.id if chat else "")
        if chat and (_cast(chat.setup) == _cast(setup) or self._has_begun(chat.id)):
            store.update(chat.id, setup=setup)
            return chat.id
        name, greetings = self._replies.opening(setup)  # runs extensions, so before the transaction
        with store.transaction():
            chat_id = chat.id if chat else self._archive.create()
            store.update(chat_id, setup=setup)
            if not self._has_begun(chat_id):
                store.update(chat_id, title=chat.title if chat and chat.is_named else name)
                _greet(store, chat_id, greetings)
        return chat_id

    def start(self, leaving: str | None, character: str) -> str:
        """A new chat with a character. One that the user is leaving unused is used for it."""
        is_unused = leaving and not self._has_begun(leaving)
        setup = replace(self._archive.usual_setup, character=character, system=None)
        return self.set_up(leaving if is_unused else None, setup)

    def stop(self, chat_id: str) -> None:
        self.writer.stop(chat_id)

    def delete(self, chat_id: str) -> None:
        self.stop(chat_id)
        self._archive.delete(chat_id)

    def close(self) -> None:
        """Stops every reply, and gives each a moment to save."""
        for writing in self.writer.stop(None):
            writing.ended.wait(2)
        for writing in self.writer.unsaved():
            if not writing.saver.try_now():
                logging.error("The end of a reply could not be saved, and is lost.")
        self._archive.purge()

    @contextmanager
    def _changing(self, chat_id: str, last_seen: int | None) -> Iterator[tuple[ChatStore, Chat]]:
        store = self._archive.store_of(chat_id)
        for writing in self.writer.unsaved(chat_id):
            if not writing.saver.try_now():  # saved later, it would undo this change
                raise LoadstoneError(writing.saver.warning, "store_failed")
        with store.transaction():
            chat = self._archive.existing(chat_id)
            if self.writer.unsaved(chat_id):
                raise LoadstoneError("Wait for the reply to end, or stop it.", "stale_chat")
            if chat.leaf_id != last_seen:
                message = "This chat went on in another window. It is up to date now; try again."
                raise LoadstoneError(message, "stale_chat")
            yield store, chat

    @contextmanager
    def _answering(
        self, chat_id: str, last_seen: int | None
    ) -> Iterator[tuple[ChatStore, Chat, list[StoredMessage]]]:
        """The answers put in the list begin after the commit. If that fails, their ids are free."""
        answers: list[StoredMessage] = []
        with self._archive.store_of(chat_id).undisturbed():
            with self._changing(chat_id, last_seen) as (store, chat):
                yield store, chat, answers
            if answers:
                self.writer.start(store, chat, answers)

    def _has_begun(self, chat_id: str) -> bool:
        """On some branch, it holds more than the greetings that its card could give again."""
        is_original = "json_extract(details, '$.from_card') IS NULL"
        return self._archive.store_of(chat_id).has_message(chat_id, is_original)


def _settle_comparison(store: ChatStore, chat: Chat) -> None:
    """Two answers stand side by side until the user does anything else with the chat."""
    for last in store.branch(chat.id, 1):
        if last.details.get("versus"):
            for id_ in store.children(chat.id, last.parent_id):
                store.save(_found(store, chat.id, id_).without("versus"))


def _add_answers(store: ChatStore, chat: Chat, parent_id: int | None) -> list[StoredMessage]:
    is_pair = chat.setup.versus_model or chat.setup.versus_preset
    answers = [
        store.append(chat.id, parent_id, "assistant", "", "writing", details=details)
        for details in ([{"versus": True}, {"versus": True, "is_rival": True}] if is_pair else [{}])
    ]
    store.show(chat.id, answers[0].id)
    return answers


def _greet(store: ChatStore, chat_id: str, greetings: Sequence[tuple[str, str]]) -> None:
    for id_ in store.children(chat_id, None):
        store.remove(chat_id, _found(store, chat_id, id_), with_later=True)
    for text, shown in greetings:
        greeting = store.append(chat_id, None, "assistant", text, details={"from_card": True})
        store.save(greeting.with_texts(shown, text))
    store.show(chat_id, min(store.children(chat_id, None), default=None))


def _cast(setup: Setup) -> tuple[str | None, str | None]:
    return setup.character, setup.persona


def _said(text: str, attachments: Sequence[Attachment]) -> str:
    if not (text.strip() or attachments):
        raise LoadstoneError("Type a message first.", "invalid_request")
    return well_formed(text)


def _found(store: ChatStore, chat_id: str, message_id: int | None) -> StoredMessage:
    if not (message := message_id and store.message(chat_id, message_id)):
        raise LoadstoneError("That message is no longer in this chat.", "stale_chat")
    return message


def _is_empty_failure(message: StoredMessage) -> bool:
    return _settled(message).status == "failed" and not (message.content or message.reasoning)


def _settled(message: StoredMessage) -> StoredMessage:
    """A reply still marked as being written, that nobody is writing, was cut short."""
    if message.status != "writing":
        return message
    cut = message.with_details(error="Loadstone closed before this reply was finished.")
    return replace(cut, status="failed")
