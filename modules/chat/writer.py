"""Writes replies into chats. A reply belongs to the server, so no page can lose or misplace it."""

import logging
import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done, Event, Message, Note
from modules.chat.archive import Archive
from modules.chat.ask import Ask
from modules.chat.chats import Chat, StoredMessage, with_attachments
from modules.chat.replies import Replies
from modules.chat.reply import Reply
from modules.chat.store import ChatStore
from modules.chat.writing import Writing


class Writer:
    def __init__(self, replies: Replies) -> None:
        self._replies = replies
        self._writings: list[Writing] = []

    def running(self, chat_id: str | None = None) -> list[Writing]:
        return [each for each in self._of(chat_id) if not each.ended.is_set()]

    def unsaved(self, chat_id: str | None = None) -> list[Writing]:
        """Those of which the store lacks something: running, or waiting for a disk."""
        return [each for each in self._of(chat_id) if not each.ended.is_set() or each.saver.warning]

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
                writing.finish("complete", finish_reason="cancelled")
        return writings

    def _of(self, chat_id: str | None) -> list[Writing]:
        return [each for each in list(self._writings) if chat_id in (None, each.chat_id)]

    def _write(
        self, writing: Writing, chat: Chat, history: list[StoredMessage], before: Writing | None
    ) -> None:
        with writing.saver.at_work():
            try:
                if before:  # which has the first turn with the model, and changes the question
                    before.begun.wait()
                    history = writing.store.branch(chat.id, end=writing.message.id)[:-1]
                reply = self._ask(writing, chat, history)
                writing.cancel = reply.cancel
                writing.begun.set()
                if writing.stopped:
                    reply.cancel()
                _follow(writing, reply)
                writing.finish("complete")
            except Exception as error:
                if not isinstance(error, LoadstoneError):
                    logging.exception("A reply failed")
                if writing.cancel:
                    writing.cancel()
                writing.finish("failed", error=str(error))
        self._writings.remove(writing)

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
            asked = changed.with_details(is_asked=True, **typed)
            writing.also_save(partial(writing.store.save, asked))
            writing.saver.try_now()
        return reply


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


def _follow(writing: Writing, reply: Reply) -> None:
    store, loaded, message_id = writing.store, reply.loaded, writing.message.id
    writing.message = writing.message.with_texts(*[writing.message.for_model] * 2).with_details(
        model=loaded.model.name,
        loader=loaded.plan.loader.id,
        preset=reply.preset,
        context=loaded.backend.capabilities.context,
        model_warnings=loaded.warnings,
    )
    for event in reply:
        if isinstance(event, Accepted):
            writing.also_save(partial(store.save_prompt, message_id, event.prompt))
            writing.saver.try_now()
        writing.message = _after(writing.message, event)
    if receipt := reply.receipt:
        writing.also_save(partial(store.receipts.cite, receipt.id, message_id))
        writing.also_save(partial(store.receipts.save_if_cited, receipt))
        cited = [*writing.message.receipts, receipt.id]
        writing.message = writing.message.with_details(receipts=cited)
    if reply.output is not None:
        writing.message = writing.message.with_texts(reply.output, writing.message.content)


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
