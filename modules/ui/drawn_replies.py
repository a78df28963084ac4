"""Replies that an extension draws, from the notes of its own token observer."""

from typing import Any

from markupsafe import Markup

from modules.chat.chats import StoredMessage
from modules.extensions.extension import ExtensionFailed
from modules.extensions.host import Extensions
from modules.ui.panel import macros

KEPT = 200


class DrawnReplies:
    def __init__(self, extensions: Extensions) -> None:
        self._extensions = extensions
        # A transcript is redrawn many times a second, and a reply may be thousands of spans.
        self._finished: dict[tuple[int, int], Markup | None] = {}

    def by_extension(self, message: StoredMessage) -> Markup | None:
        if "notes" not in message.details:
            return None
        key = message.id, self._extensions.changes
        drawn = self._finished.get(key) or self._draw(message)
        if message.status != "writing":
            self._finished = self._finished | {key: drawn} if len(self._finished) < KEPT else {}
        return drawn

    def _draw(self, message: StoredMessage) -> Any:
        draw, text = macros("chat").spans, message.content
        for extension in self._extensions.active:
            if notes := message.details["notes"].get(extension.name):
                try:
                    if drawn := extension.ask("draw_reply", draw, text=text, notes=notes):
                        return drawn
                except ExtensionFailed as failure:
                    self._extensions.note(failure)
        return None
