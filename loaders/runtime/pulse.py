"""Shows the app's watchdog that the worker is getting on, or which extension is holding it up.

Both go under the id of no request: a `Fault` when the loop is still in the call to an extension
that it was in a beat ago, and a `Progress` when it has turned or has left that call.
"""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType

from loaders.protocol import Event, Fault, Generate, Load, Progress, Render, Request

BEAT_SECONDS = 1.0


class Pulse:
    def __init__(self, send: Callable[[Event], None]) -> None:
        """It follows the thread that makes it."""
        self._send, self._loop = send, threading.get_ident()
        self._names: dict[str, str] = {}  # of extensions, by folder
        self._engine_folder = ""  # whose calls take as long as the model needs
        self._has_turned = False
        self._at_work = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def note_request(self, request: Request) -> None:
        match request:
            case Load(home=home) if home:
                self._engine_folder = home.folder
            case Generate(extensions=used) | Render(Generate(extensions=used)):
                names = {each.folder: each.name for each in used}
                self._names = self._names | names
        self._at_work.set()

    def note_turn(self, *, is_busy: bool) -> None:
        self._has_turned = True
        if not is_busy:
            self._at_work.clear()

    def _beat(self) -> None:
        before = blamed = None
        while self._at_work.wait():
            time.sleep(BEAT_SECONDS)
            call = self._extension_call()
            if self._has_turned or (blamed and call != blamed):
                self._has_turned = False
                self._send(Progress("Working"))
            if blamed := (call if call == before else None):
                self._send(Fault(blamed[0], "It has not returned."))
            before = call

    def _extension_call(self) -> tuple[str, FrameType] | None:
        stack = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[self._loop])]
        calls = (
            (name, frame)
            for frame in reversed(stack)
            for folder, name in self._names.items()
            if folder != self._engine_folder
            and frame.f_code.co_filename.startswith(folder + os.sep)
        )
        return next(calls, None)
