"""What the editors of characters and lorebooks share."""

from typing import Any

from loaders.errors import LoadstoneError
from modules.characters import editing
from modules.characters.editing import Form
from modules.ui.panel import Content, content, offer_file


def with_rows_changed(form: Form, action: str, subject: str) -> Form:
    if action == "add-row":
        return editing.with_new_row(form, subject)
    return editing.without_row(form, subject) if action == "remove-row" else form


def check_version(form: Form, document: Any) -> None:
    if form["version"] != editing.version(document):
        raise LoadstoneError(
            "It was changed elsewhere after you opened it. Choose Duplicate to keep both versions."
        )


def download(name: str, data: bytes) -> Content:
    """Leaves the panel as it is."""
    return content([], partial=True, download=offer_file(name, data))
