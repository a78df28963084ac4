"""Has the model read the start of a chat's next prompt while the user types.

Nobody asked for this work. So it holds no model, waits for everything else, and fails in silence.
"""

import logging
import threading
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass, field, replace

from loaders.errors import LoadstoneError
from loaders.protocol import UNTYPED, Generate
from modules.chat.archive import Archive
from modules.chat.chats import Attachment, StoredMessage
from modules.chat.replies import Replies
from modules.chat.writer import ask_so_far
from modules.serving.loaded import Loaded
from modules.storage.records import Records

PAUSE_SECONDS = 0.4  # a chat that is only passed on the way to another is not read
WATCH_SECONDS = 0.1
SHAPING_HOOKS = {"change_history", "contribute_prompt"}


@dataclass(frozen=True)
class _Wish:
    chat_id: str
    last_seen: int | None
    attachments: tuple[Attachment, ...]
    superseded: threading.Event = field(default_factory=threading.Event)


class ReadAhead:
    def __init__(self, archive: Archive, replies: Replies, preferences: Records) -> None:
        self._archive, self._replies, self._preferences = archive, replies, preferences
        self._manager = replies.manager
        self._lock = threading.Lock()
        self._wish = _Wish("", None, ())

    @property
    def is_on(self) -> bool:
        return self._preferences.get("read_ahead") is not False

    @property
    def obstacles(self) -> list[str]:
        """The titles of the extensions that may change the prompt's start, and may not be asked."""
        unasked = (e for e in self._replies.extensions.active if not e.manifest.runs_ahead)
        return [each.manifest.title for each in unasked if each.hooks & SHAPING_HOOKS]

    def turn(self, is_on: bool) -> None:
        self._preferences.set("read_ahead", is_on)

    def expect(
        self, chat_id: str, last_seen: int | None, attachments: Sequence[Attachment] = ()
    ) -> threading.Thread:
        """A message may follow, in a new chat if none is named. Gives the thread that reads."""
        wish = _Wish(chat_id, last_seen, (*attachments,))
        with self._lock:
            self._wish.superseded.set()
            self._wish = wish
        thread = threading.Thread(target=self._fulfil, args=(wish,), daemon=True)
        thread.start()
        return thread

    def _fulfil(self, wish: _Wish) -> None:
        try:
            while not wish.superseded.wait(PAUSE_SECONDS) and self._holds(wish):
                if not self._manager.busy and self._read(wish):
                    return
        except LoadstoneError as error:  # the real request will say so
            logging.debug("Nothing was read ahead: %s", error)

    def _holds(self, wish: _Wish) -> bool:
        if wish.superseded.is_set() or not self.is_on or self.obstacles:
            return False
        chat = self._archive.chat(wish.chat_id)
        return chat.leaf_id == wish.last_seen if chat else not wish.chat_id

    def _read(self, wish: _Wish) -> bool:
        """Tells whether that is the end of it. It may have had to give way."""
        loaded = self._ready_worker()
        if not loaded:
            return True
        request = self._request(wish, loaded)
        if not self._holds(wish):
            return True
        events = loaded.backend.generate(request)
        try:
            while not futures.wait([events.ended], WATCH_SECONDS).done:
                if self._manager.busy or not self._holds(wish):
                    return False
            return not self._manager.busy
        finally:
            events.cancel()

    def _ready_worker(self) -> Loaded | None:
        """A server has no vocabulary that we know, and is sent nothing that the user has not."""
        status = self._manager.status
        loaded = status.loaded if status.state == "ready" else None
        return loaded if loaded and loaded.backend.capabilities.vocabulary_size else None

    def _request(self, wish: _Wish, loaded: Loaded) -> Generate:
        question = StoredMessage(0, None, "user", UNTYPED, attachments=wish.attachments)
        ask = replace(ask_so_far(self._archive, wish.chat_id, question), is_ahead=True)
        prepared = self._replies.prepare(ask, loaded)
        owner = "" if wish.attachments else prepared.owner  # unsent files must not reach the disk
        return replace(prepared.request, is_ahead=True, owner=owner)
