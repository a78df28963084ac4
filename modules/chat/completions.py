"""Lets the model go on writing in a notebook. A completion belongs to the server, not a page."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Done
from modules.chat.ask import Ask
from modules.chat.notebooks import STALE, Notebook, Notebooks, tidied
from modules.chat.replies import Replies
from modules.chat.reply import Reply
from modules.chat.saver import Saver
from modules.progress import Cancelled


@dataclass(eq=False)
class Completion:
    before: Notebook
    saved: Notebook  # what the file held when we last looked
    added: str = ""
    is_running: bool = True  # until the file has all of it
    is_stopped: bool = False
    cancel: Callable[[], None] | None = None  # set once the model has the request
    done: Done | None = None
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    saver: Saver | None = None


class Completions:
    """Changes that could cross a running completion come through here."""

    def __init__(self, notebooks: Notebooks, replies: Replies) -> None:
        self._notebooks, self._replies = notebooks, replies
        self._latest: dict[str, Completion] = {}
        self._lock = threading.RLock()

    def look(self, name: str) -> tuple[Notebook, Completion | None]:
        """With a copy of its last completion, until it is edited. A running one is not in it."""
        with self._lock:
            completion = self._latest.get(name)
            if completion and completion.is_running:
                warning = completion.saver.warning if completion.saver else ""
                return completion.before, replace(completion, problem=warning)
            notebook = self._notebooks.read(name)
            return notebook, completion if completion and completion.saved == notebook else None

    def edit(self, name: str, text: str, version: str) -> Notebook:
        """Text that would overwrite what its writer has not seen becomes another notebook."""
        with self._lock:
            try:
                self._idle(name)
                return self._notebooks.save(name, text, version)
            except LoadstoneError as error:
                if error.code != STALE:
                    raise
            wanted = f"{name} (copy)" if name in self._notebooks.names() else name
            return self._notebooks.read(self._notebooks.add(wanted, text))

    def start(self, name: str, version: str, ask: Ask, *, again: bool) -> None:
        """`again` replaces the last completion."""
        with self._lock:
            notebook, last = self._idle(name, version)
            before = _undone(last) if again else notebook
            self._latest[name] = completion = Completion(before, notebook)
        threading.Thread(target=self._write, args=(completion, last, ask), daemon=True).start()

    def stop(self, name: str) -> None:
        if completion := self._latest.get(name):
            completion.is_stopped = True
            if completion.cancel:
                completion.cancel()

    def undo(self, name: str, version: str) -> None:
        with self._lock:
            self._notebooks.save(name, _undone(self._idle(name, version)[1]).text, version)
            del self._latest[name]

    def rename(self, name: str, new_name: str) -> str:
        with self._lock:
            self._idle(name)
            new_name = self._notebooks.rename(name, new_name)
            if last := self._latest.pop(name, None):
                last.before = replace(last.before, name=new_name)
                last.saved = replace(last.saved, name=new_name)
                self._latest[new_name] = last
            return new_name

    def delete(self, name: str, version: str) -> None:
        with self._lock:
            self._idle(name)
            self._notebooks.delete(name, version)
            self._latest.pop(name, None)

    def _idle(self, name: str, version: str | None = None) -> tuple[Notebook, Completion | None]:
        notebook, last = self.look(name)
        if last and last.is_running:
            raise LoadstoneError("Wait for the model to finish, or stop it.", STALE)
        if version is not None:
            notebook.check_version(version)
        return notebook, last

    def _write(self, new: Completion, last: Completion | None, ask: Ask) -> None:
        try:
            reply = self._replies.complete(ask, new.before.text, lambda: new.is_stopped)
            new.cancel = reply.cancel
            if new.is_stopped:
                reply.cancel()
            new.saver = Saver(lambda: self._save(new))
            with new.saver.at_work():
                try:
                    _follow(new, reply)
                finally:
                    reply.cancel()
        except Cancelled:
            pass
        except Exception as error:
            if not isinstance(error, LoadstoneError):
                logging.exception("A completion failed")
            new.problem = str(error)
        with self._lock:
            if last and not new.added:  # the text is as it was, so Undo still takes back that one
                new.before, new.added = last.before, last.added
            new.is_running = False

    def _save(self, completion: Completion) -> None:
        with self._lock:
            saved, text = completion.saved, completion.before.text + completion.added
            if not (completion.is_running and completion.added) or text == saved.text:
                return
            try:
                completion.saved = self._saved_or_copied(saved, text, completion.before.name)
            except LoadstoneError as error:
                if error.code != "invalid_request":
                    raise
                completion.problem = str(error)  # it is too long, which no waiting mends
                self.stop(completion.before.name)

    def _saved_or_copied(self, seen: Notebook, text: str, name: str) -> Notebook:
        try:
            return self._notebooks.save(seen.name, text, seen.version)
        except LoadstoneError as error:  # another program has changed the file
            if error.code != STALE:
                raise
            return self._notebooks.read(self._notebooks.add(f"{name} (copy)", text))


def _follow(completion: Completion, reply: Reply) -> None:
    completion.notes += reply.loaded.warnings
    for event in reply:
        match event:
            case Accepted(dropped_tokens=dropped) if dropped:
                completion.notes.append(
                    f"The text is too long for the context, so the model did not see its "
                    f"first {dropped:,} tokens."
                )
            case Delta(text):
                completion.added += tidied(text.replace("\r", ""))
            case Done():
                completion.done = event
                completion.notes += event.warnings


def _undone(last: Completion | None) -> Notebook:
    if not (last and last.added):
        raise LoadstoneError("The text has changed since the last completion.", STALE)
    return last.before
