"""Replies that an extension draws, from the notes of its own token observer."""

from collections.abc import Iterable
from typing import Any

from markupsafe import Markup

from loaders.protocol import well_formed
from modules.chat.chats import StoredMessage
from modules.extensions.annotations import check
from modules.extensions.extension import ExtensionFailed
from modules.extensions.hooks import Span
from modules.extensions.host import Extensions
from modules.ui.panel import macros


def drawn_by_extension(extensions: Extensions, message: StoredMessage) -> Any:
    for extension in extensions.active:
        if notes := message.details.get("notes", {}).get(extension.name):
            try:
                if drawn := extension.ask("draw_reply", _draw, text=message.content, notes=notes):
                    return drawn
            except ExtensionFailed as failure:
                extensions.note(failure)
    return None


def _draw(given: Iterable[Span]) -> Markup:
    check(spans := [*given], list[Span], "its spans")
    return Markup(well_formed(macros("messages").spans(spans)) if spans else "")
