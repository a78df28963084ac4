"""Replies that an extension draws, from the notes of its own token observer."""

from typing import Any

from modules.chat.chats import StoredMessage
from modules.extensions.extension import ExtensionFailed
from modules.extensions.host import Extensions
from modules.ui.panel import macros


def drawn_by_extension(extensions: Extensions, message: StoredMessage) -> Any:
    draw, text = macros("messages").spans, message.content
    for extension in extensions.active:
        if notes := message.details.get("notes", {}).get(extension.name):
            try:
                if drawn := extension.ask("draw_reply", draw, text=text, notes=notes):
                    return drawn
            except ExtensionFailed as failure:
                extensions.note(failure)
    return None
