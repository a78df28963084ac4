"""Edits a lorebook that is kept apart from any character."""

from typing import Any

import gradio as gr

from modules.characters import editing
from modules.characters.editing import Form
from modules.characters.gallery import Gallery
from modules.characters.lorebooks import SPEC
from modules.ui.editors import check_version, download, with_rows_changed
from modules.ui.panel import Content, content, macros


class LorebookEditor:
    def __init__(self, gallery: Gallery) -> None:
        self._gallery, self._books = gallery, gallery.books

    def act(self, action: str, event: gr.EventData, form: Form) -> Content | None:
        """None goes back to the list."""
        id = event.subject
        if action == "open":
            return self._open(id) | {"reveal": True}
        if action == "export":
            return download(f"{id}.json", self._gallery.export_lorebook(id))
        if action in ("save", "duplicate"):
            return self._save(form, as_copy=action == "duplicate")
        if action in ("add-row", "remove-row"):
            return _draw(with_rows_changed(form, action, event.subject), is_unsaved=True)
        if action == "delete":
            self._books.delete(id)
        else:
            self._books.use_everywhere(id, action == "on")
        return None

    def _open(self, id: str) -> Content:
        document = self._saved(id)
        hidden = {"id": id, "version": editing.version(document)}
        return _draw(editing.book_form(document["data"]) | hidden)

    def _save(self, form: Form, *, as_copy: bool) -> Content:
        saved = self._saved(form["id"])
        name = saved["data"]["name"]
        if as_copy and form["name"] == name:
            form = form | {"name": f"{name} (copy)"}
        elif name and not as_copy:
            check_version(form, saved)
        document = saved | {"data": editing.edited_book(saved["data"], form)}
        id = self._books.save(form["id"] if name and not as_copy else "", document)
        gr.Info("Saved. The next reply uses the lorebook, where it is on.", 3, title="Done")
        return self._open(id)

    def _saved(self, id: str) -> dict[str, Any]:
        """Blank if it is new, or has since been deleted or damaged. It is then saved anew."""
        if id in self._books.listings():
            return self._books.document(id)
        return {"spec": SPEC, "data": {"name": "", "extensions": {}, "entries": []}}


def _draw(form: Form, *, is_unsaved: bool = False) -> Content:
    drawn = macros("editors").lorebook(form, editing.rows(form, "entry"), is_unsaved)
    return content([drawn], fresh=True)
