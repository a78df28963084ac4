"""Writes replies into chats. A reply belongs to the server, so no page can lose or misplace it."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Message, Note
from modules.chat.archive import Archive
from modules.chat.ask import Ask
from modules.chat.chats import Chat, StoredMessage, with_attachments
from modules.chat.replies import Replies
from modules.chat.reply import Reply
from modules.chat.store import ChatStore

SAVE_SECONDS = 1.0


@dataclass(eq=False)
class Writing:
    """One reply that is under way. `message` is replaced whole, so any thread may read it."""

    store: ChatStore
    chat_id: str
    message: StoredMessage
    stopped: bool = False
    cancel: Callable[[], None] | None = None  # set once the model has the request
    begun: threading.Event = field(default_factory=threading.Event)  # or it never will
    ended: threading.Event = field(default_factory=threading.Event)


class Writer:
    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._writings: list[Writing] = []

    def running(self, chat_id: str | None = None) -> list[Writing]:
        return [each for each in list(self._writings) if chat_id in (None, each.chat_id)]

    def start(self, store: ChatStore, chat: Chat, answers: Sequence[StoredMessage]) -> None:
        """An answer that has text already is continued."""
        # Read now, since the chat may move on or be deleted.
        history = store.branch(chat.id, end=answers[0].id)[:-1]
        writings = [Writing(store, chat.id, answer) for answer in answers]
        self._writings += writings
        for before, writing in zip([None, *writings], writings, strict=False):
            arguments = writing, chat, history, before
            threading.Thread(target=self._write, args=arguments, daemon=True).start()

    def stop(self, chat_id: str | None) -> list[Writing]:
        for writing in (writings := self.running(chat_id)):
            writing.stopped = True
            if writing.cancel:
                writing.cancel()
            else:  # it is waiting for a model to load, and the user should not have to
                self._finish(writing, "complete", finish_reason="cancelled")
        return writings

    def _write(
        self, writing: Writing, chat: Chat, history: list[StoredMessage], before: Writing | None
    ) -> None:
        try:
            if before:  # which has the first turn with the model, and changes the question
                before.begun.wait()
                history = writing.store.branch(chat.id, end=writing.message.id)[:-1]
            reply = self._ask(writing, chat, history)
            writing.cancel = reply.cancel
            writing.begun.set()
            if writing.stopped:
                reply.cancel()
            self._follow(writing, reply)
            self._finish(writing, "complete")
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("A reply failed")
            if writing.cancel:
                writing.cancel()
            with suppress(LoadstoneError):  # the store itself may be what failed
                self._finish(writing, "failed", error=str(error))

    def _ask(self, writing: Writing, chat: Chat, history: list[StoredMessage]) -> Reply:
        """Extensions change a question once, and the chat keeps what they made of it."""
        question, so_far, setup = history[-1] if history else None, writing.message, chat.setup
        ask = replace(
            ask_for(chat, history),
            is_new=bool(question and not question.details.get("is_asked")),
            prefill=so_far.for_model,
            thought=so_far.reasoning,
        )
        if so_far.details.get("is_rival"):
            rivals = replace(setup, preset=setup.versus_preset or setup.preset)
            ask = replace(ask, setup=rivals, beside=setup.versus_model)
        reply = self._replies.start(ask, is_abandoned=lambda: writing.stopped)
        if question and reply.input:
            changed = question.with_texts(reply.input.shown, reply.input.text)
            typed = {} if changed.content == question.content else {"typed": question.content}
            writing.store.save(changed.with_details(is_asked=True, **typed))
        return reply

    def _follow(self, writing: Writing, reply: Reply) -> None:
        loaded, saved_at = reply.loaded, time.monotonic()
        writing.message = writing.message.with_texts(*[writing.message.for_model] * 2).with_details(
            model=loaded.model.name,
            loader=loaded.plan.loader.id,
            preset=reply.preset,
            context=loaded.backend.capabilities.context,
            model_warnings=loaded.warnings,
        )
        for event in reply:
            if isinstance(event, Accepted):
                writing.store.save_prompt(writing.message.id, event.prompt)
            writing.message = _after(writing.message, event)
            if time.monotonic() - saved_at >= SAVE_SECONDS and not writing.ended.is_set():
                writing.store.save(writing.message)
                saved_at = time.monotonic()
        if receipt := reply.receipt:
            with writing.store.transaction():
                writing.store.receipts.cite(receipt.id, writing.message.id)
                writing.store.receipts.save_if_cited(receipt)
            cited = [*writing.message.receipts, receipt.id]
            writing.message = writing.message.with_details(receipts=cited)
        if reply.output is not None:
            writing.message = writing.message.with_texts(reply.output, writing.message.content)

    def _finish(self, writing: Writing, status: str, **details: object) -> None:
        if writing.ended.is_set():
            return
        writing.message = replace(writing.message.with_details(**details), status=status)
        try:
            writing.store.save(writing.message)
        finally:
            with suppress(ValueError):  # Stop and the reply's own end may come at once
                self._writings.remove(writing)
            writing.begun.set()
            writing.ended.set()


def ask_for(chat: Chat, history: Sequence[StoredMessage]) -> Ask:
    """The newest message's files are kept apart, since extensions change only what was typed."""
    said = [each for each in history if each.for_model or each.attachments]
    messages = [Message(m.role, with_attachments(m.for_model, m.attachments)) for m in said[:-1]]
    messages += [Message(each.role, each.for_model) for each in said[-1:]]
    system = [Message("system", chat.setup.system)] if chat.setup.system else []
    files = said[-1].attachments if said else ()
    return Ask("chat", (*system, *messages), chat.setup, chat_id=chat.id, attachments=files)


def ask_so_far(archive: Archive, chat_id: str, *more: StoredMessage) -> Ask:
    """Nothing in it is being sent, so extensions are not given it as new input."""
    chat = archive.chat(chat_id) or Chat(chat_id, "", setup=archive.usual_setup)
    history = [*archive.store_of(chat_id).branch(chat_id), *more]
    return replace(ask_for(chat, history), is_new=False)


def _after(message: StoredMessage, event: Event) -> StoredMessage:
    match event:
        case Delta(text, reasoning):
            content, reasoning = message.content + text, message.reasoning + reasoning
            return replace(message, content=content, reasoning=reasoning)
        case Note(extension, value):
            notes = message.details.get("notes", {})
            return message.with_details(
                notes=notes | {extension: [*notes.get(extension, []), value]}
            )
        case Accepted(prompt_tokens, dropped):
            return message.with_details(prompt_tokens=prompt_tokens, dropped_messages=dropped)
        case Done():
            return message.with_details(**{k: v for k, v in vars(event).items() if k != "tokens"})
    return message
