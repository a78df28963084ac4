"""Brings one page's transcript up to date, and keeps it so while a reply is written.

The page says what it shows, and a frame holds only what differs. Nothing is kept between requests.
"""

import hashlib
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from modules.chat.writing import Writing
from modules.services import Services
from modules.ui.conversation.notice import draw_notice
from modules.ui.conversation.rows import Row, read_rows
from modules.ui.conversation.window import Window

Frame = dict[str, Any]

SHORTEST_PAUSE, LONGEST_PAUSE = 0.1, 0.5  # in seconds; a reply's end cuts one short
REST_PER_WORK = 20  # a long reply is redrawn less often, so the model keeps the processor
# The page then asks again. A browser allows six connections to a host, and other tabs need a turn.
WATCH_SECONDS = 3


@dataclass
class Sight:
    """What a page shows, and where it wants to go."""

    chat: str = ""
    window: Window = field(default_factory=Window)
    move: str = ""  # earlier or later
    reveal: int | None = None  # a message, on any branch
    state: str = ""  # of the last whole frame
    stamps: dict[int, str] = field(default_factory=dict)  # of its rows, by position


class Frames:
    def __init__(self, services: Services, sight: Sight) -> None:
        self._services, self._sight = services, sight
        self._store = services.archive.store_of(sight.chat)
        self._last_row: dict[int, Row] = {}  # by its position, if it is on show

    def __iter__(self) -> Iterator[Frame]:
        deadline = time.monotonic() + WATCH_SECONDS
        while True:
            began = time.thread_time()
            running = self._services.conversations.writer.running(self._sight.chat)
            frame = self._next(running)
            work = 0 if "state" in frame else time.thread_time() - began
            if frame:
                yield frame
            if not running or time.monotonic() > deadline:
                return
            running[0].ended.wait(min(max(work * REST_PER_WORK, SHORTEST_PAUSE), LONGEST_PAUSE))

    def _next(self, running: Sequence[Writing]) -> Frame:
        sight, notice = self._sight, draw_notice(self._services)
        around = os.getpid(), self._services.extensions.changes, self._reader()
        state = _stamp((around, notice, self._age(running)))
        lacks_live_row = running and not self._last_row and sight.window.stop is None
        if state != sight.state or lacks_live_row:
            sight.state = state
            frame = self._whole() | {"state": state, "notice": notice, "replying": bool(running)}
            return frame | {"ahead": "" if running else self._next_prompt(around, frame)}
        live = {each.message.id: each.shown for each in running}
        rows = self._changed({at: row.with_live(live) for at, row in self._last_row.items()})
        return {"rows": rows} if rows else {}

    def _reader(self) -> int:
        """Which stay of which model would read ahead, if any."""
        status = self._services.manager.status
        return id(status.loaded) if status.state == "ready" and self._services.ahead.is_on else 0

    def _next_prompt(self, around: object, frame: Frame) -> str:
        """Changes when the next prompt does, and not for what is written to other chats."""
        chat = self._store.chat(self._sight.chat)
        setup = chat.setup if chat else self._services.archive.usual_setup
        place = self._sight.chat, frame.get("last"), frame["total"]
        return _stamp((around, place, setup)) if self._reader() else ""

    def _age(self, running: Sequence[Writing]) -> object:
        """While a reply is written the rest stands still, but for what the model took of it."""
        taken = [(each.message.id, each.message.details.get("prompt_tokens")) for each in running]
        return taken or self._store.revision

    def _whole(self) -> Frame:
        sight = self._sight
        if not (chat := self._store.chat(sight.chat)):
            return {"total": 0, "rows": {}, "gone": bool(sight.chat)}
        outline = self._store.outline(chat.id, chat.leaf_id)
        if sight.reveal and sight.reveal not in outline and self._turn_to(sight.reveal):
            return self._whole()
        ids = list(outline)
        if sight.reveal in outline:
            sight.window = Window.around(ids.index(sight.reveal))
        window = sight.window = sight.window.moved(sight.move, len(ids))
        sight.move, sight.reveal = "", None
        found = read_rows(self._services, chat, outline, ids[window.start : window.stop])
        rows = dict(enumerate(found, window.start or 0))
        self._last_row = {at: row for at, row in rows.items() if row.is_last}
        return {
            "last": chat.leaf_id,
            "total": len(ids),
            "window": asdict(window),
            "rows": self._changed(rows),
        }

    def _turn_to(self, message_id: int) -> bool:
        """Shows the branch that a message is on, unless that would hide a running reply."""
        chat_id, conversations = self._sight.chat, self._services.conversations
        if conversations.is_replying(chat_id) or not self._store.message(chat_id, message_id):
            return False
        conversations.choose(chat_id, self._services.archive.existing(chat_id).leaf_id, message_id)
        return True

    def _changed(self, rows: dict[int, Row]) -> dict[int, tuple[str, str]]:
        changed, stamps = {}, self._sight.stamps
        for position, row in rows.items():
            if stamps.get(position) != (stamp := _stamp(row)):
                stamps[position], changed[position] = stamp, (stamp, row.draw(self._services))
        return changed


def _stamp(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=6).hexdigest()
