"""One reply, from its start until the store has all of it."""

import threading
from collections.abc import Callable
from dataclasses import replace

from modules.chat.chats import StoredMessage
from modules.chat.saver import Saver
from modules.chat.store import ChatStore


class Writing:
    def __init__(self, store: ChatStore, chat_id: str, message: StoredMessage) -> None:
        self.store, self.chat_id = store, chat_id
        self.message = self._saved = message  # replaced whole, so any thread may read it
        self.stopped = False
        self.cancel: Callable[[], None] | None = None  # set once the model has the request
        self.begun = threading.Event()  # or it never will
        self.ended = threading.Event()
        self.saver = Saver(self._save)
        self._owed: list[Callable[[], object]] = []

    @property
    def shown(self) -> StoredMessage:
        message, warning = self.message, self.saver.warning
        warnings = [*message.details.get("warnings", ()), warning]
        return message.with_details(warnings=warnings) if warning else message

    def also_save(self, write: Callable[[], object]) -> None:
        """With the message, the next time that it is saved."""
        self._owed.append(write)

    def finish(self, status: str, **details: object) -> None:
        if self.ended.is_set():  # Stop and the reply's own end may come at once
            return
        self.message = replace(self.message.with_details(**details), status=status)
        try:
            self.saver.try_now()
        finally:
            self.begun.set()
            self.ended.set()

    def _save(self) -> None:
        with self.store.undisturbed():
            message, owed = self.message, list(self._owed)
            if self._saved.status != "writing" or (message is self._saved and not owed):
                return
            with self.store.transaction():
                for write in owed:
                    write()
                self.store.save(message)
            self._saved = message
            del self._owed[: len(owed)]
