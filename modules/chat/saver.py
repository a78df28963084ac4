"""Saves text that a model is writing. A full disk delays that, and costs none of it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loaders.errors import LoadstoneError

SAVE_SECONDS = 1.0
UNSAVED = "This text is not saved yet. Leave Loadstone running, and it will be once it can."


class Saver:
    def __init__(self, save: Callable[[], None]) -> None:
        """Any thread may call `save`, which writes whatever has not been written."""
        self._save = save
        self.warning = ""  # for as long as saving fails

    def try_now(self) -> bool:
        try:
            self._save()
        except LoadstoneError as error:
            self.warning = f"{UNSAVED} {error}"
            return False
        self.warning = ""
        return True

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """By the clock, since the model may pause. The block does not end until all is saved."""
        is_over = threading.Event()

        def keep_saving() -> None:
            while not is_over.wait(SAVE_SECONDS):
                self.try_now()

        threading.Thread(target=keep_saving, daemon=True).start()
        try:
            yield
        finally:
            is_over.set()
            while not self.try_now():
                time.sleep(SAVE_SECONDS)
