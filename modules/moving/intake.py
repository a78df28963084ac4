"""Puts imported chats into the store, each once.

A chat's `origin` is three digests: of which chat it is, of its format and system prompt, and of
its messages when last imported. One that has grown since gains what it lacks, as a branch if it
has gone on here as well.
"""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from modules.characters.gallery import Imported
from modules.chat.chats import Chat, Setup, StoredMessage, WholeChat
from modules.chat.store import ChatStore
from modules.chat.titles import title_for
from modules.moving.chat_formats.draft import Draft, as_title, clean, is_dated
from modules.moving.outcome import Outcome

BATCH_MESSAGES = 2000  # a commit for each chat is slow, and one for all would stall the page
GREW = "It was here already, and gained the messages that it lacked."
UNSURE = "~"  # begins an origin whose name, such as chat.json, another chat may have too

_Waiting = tuple[WholeChat, Mapping[int, str], Sequence[str]]


class Intake:
    def __init__(self, store: ChatStore, outcome: Outcome) -> None:
        self._store, self._outcome = store, outcome
        self._waiting: list[_Waiting] = []
        self._size = 0
        # Of earlier imports only: two alike in one folder are two chats there too.
        origins = store.chats_where("origin IS NOT NULL")
        self._by_content = {str(chat.origin).partition(" ")[2]: chat.id for chat in origins}

    def add(self, whole: WholeChat, prompts: Mapping[int, str], notes: Sequence[str] = ()) -> None:
        """A chat with an id keeps it."""
        self._waiting.append((whole, prompts, notes))
        self._size += len(whole.messages) + 1 + len(prompts) * 10
        if self._size >= BATCH_MESSAGES:
            self.flush()

    def flush(self) -> None:
        waiting, self._waiting, self._size = self._waiting, [], 0
        if not waiting:
            return
        with self._store.transaction():
            results = [self._save(*each) for each in waiting]
            for receipt in (receipt for whole, *_ in waiting for receipt in whole.receipts):
                self._store.receipts.save_if_cited(receipt)
        for imported in results:
            self._outcome.add(imported)

    def _save(self, whole: WholeChat, prompts: Mapping[int, str], notes: Sequence[str]) -> Imported:
        chat, store = whole.chat, self._store
        if not (here := self._earlier(whole)):
            chat_id = store.add(whole, keep_id=True)
            if prompts:
                copies = store.whole(replace(chat, id=chat_id)).messages
                ids = {old.id: new.id for old, new in zip(whole.messages, copies, strict=True)}
                self._save_prompts(prompts, ids)
            return Imported("chat", chat_id, chat.title, tuple(notes))
        is_unchanged = not chat.id and _content(here) == _content(chat)
        has_grown = not is_unchanged and self._merge(here, whole, prompts)
        return Imported("chat", here.id, here.title, (GREW, *notes), has_grown)

    def _earlier(self, whole: WholeChat) -> Chat | None:
        chat = whole.chat
        if chat.id and (same := self._store.chat(chat.id)):
            return same
        if not chat.origin:
            return None
        key = chat.origin.partition(" ")[0]
        found = self._store.chats_where("origin >= ? AND origin < ?", key, f"{key}!")
        for here in sorted(found, key=lambda here: here.origin != chat.origin):
            if not key.startswith(UNSURE) or self._is_a_stage_of(here, whole):
                return here
        renamed = None if chat.id else self._store.chat(self._by_content.get(_content(chat), ""))
        characters = {renamed.setup.character, chat.setup.character} - {None} if renamed else ()
        return renamed if len(characters) < 2 else None

    def _is_a_stage_of(self, here: Chat, whole: WholeChat) -> bool:
        """One of the two is the other with more messages. To open alike is not enough."""
        if str(here.origin).rpartition(" ")[2] in _stages(whole.messages):
            return True
        ids = _matched(whole.messages, self._store.whole(here).messages)
        return here.origin == whole.chat.origin or len(ids) == len(whole.messages)

    def _merge(self, here: Chat, whole: WholeChat, prompts: Mapping[int, str]) -> bool:
        """Nothing here is changed, and the branch on show only ever gets longer."""
        store, chat = self._store, whole.chat
        ids = _matched(whole.messages, store.whole(here).messages)
        new = [each for each in whole.messages if each.id not in ids]
        store.copy(here.id, new, ids)
        self._save_prompts(prompts, {each.id: ids[each.id] for each in new})
        # Put back to an earlier stage, it would take in every chat that opens alike.
        if not chat.id and (new or not str(chat.origin).startswith(UNSURE)):
            store.update(here.id, origin=chat.origin)
        if new:
            leaf_id = ids.get(chat.leaf_id or 0, ids[new[-1].id])
            if here.leaf_id in (None, *(each.id for each in store.branch(here.id, end=leaf_id))):
                store.update(here.id, leaf_id=leaf_id)
            store.update(here.id, updated_at=max(here.updated_at, chat.updated_at))
        return bool(new)

    def _save_prompts(self, prompts: Mapping[int, str], ids: Mapping[int, int]) -> None:
        for id_ in prompts.keys() & ids.keys():
            self._store.save_prompt(ids[id_], prompts[id_])


def finished(draft: Draft, character: tuple[str, str] | None, file_time: float) -> WholeChat:
    """`character` is an id and a name. `file_time` is for a chat that states no time."""
    times = [each.created_at for each in draft.messages]
    updated_at = max(draft.updated_at, *times) or file_time or time.time()
    messages = [m if m.created_at else replace(m, created_at=updated_at) for m in draft.messages]
    question = next((each for each in messages if each.role == "user"), messages[0])
    id_, name = character or (None, clean(draft.character))
    given = as_title(draft.title)
    is_asked = question.role == "user" and question.content.strip()
    title = given or (title_for(question.content, name) if is_asked or not name else name)
    setup, origin = Setup(character=id_, system=draft.system or None), _origin(draft, question)
    chat = Chat("", title, draft.leaf_id, setup, updated_at, is_named=bool(given), origin=origin)
    return WholeChat(chat, messages)


def _origin(draft: Draft, question: StoredMessage) -> str:
    kind = _digest(draft.format, draft.label * draft.has_own_id, draft.system)
    *_, content = _stages(draft.messages)
    answer = next((each for each in draft.messages if each.parent_id == question.id), question)
    if draft.has_own_id:
        key = _digest(draft.format, draft.label)
    elif draft.label:
        key = _digest(kind, draft.label, draft.character, question.content, answer.content)
        key = key if is_dated(draft.label) else UNSURE + key
    else:
        key = _digest(kind, content)
    return f"{key} {kind} {content}"


def _stages(messages: Sequence[StoredMessage]) -> Iterator[str]:
    """A digest of the chat as it was after each message."""
    stage = ""
    for each in messages:
        yield (stage := _digest(stage, each.parent_id, *_gist(each)))


def _matched(theirs: Sequence[StoredMessage], ours: Sequence[StoredMessage]) -> dict[int, int]:
    """Ids here, by theirs. Versions with the same text are paired in their order."""
    spare = defaultdict(list)
    for each in reversed(ours):
        spare[each.parent_id, *_gist(each)].append(each.id)
    ids: dict[int, int] = {}
    for each in theirs:
        parent_id = None if each.parent_id is None else ids.get(each.parent_id, -1)
        if alike := spare.get((parent_id, *_gist(each))):
            ids[each.id] = alike.pop()
    return ids


def _gist(message: StoredMessage) -> tuple[str, ...]:
    files = (text for each in message.attachments for text in (each.name, each.text))
    return message.role, message.content, message.reasoning, *files


def _content(chat: Chat) -> str:
    return (chat.origin or "").partition(" ")[2]


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]
