"""Edits a character. Nothing reaches its file before Save, not even a new picture."""

import secrets
from contextlib import suppress

import gradio as gr

from loaders.errors import LoadstoneError
from modules.characters import editing, formats, pictures, tokens
from modules.characters.assets import with_picture
from modules.characters.card import Card
from modules.characters.cards import source_of
from modules.characters.documents import card_document, own_book, tidy_card
from modules.characters.editing import Form
from modules.characters.folder import slug
from modules.characters.lorebooks import lorebook_document
from modules.characters.values import json_bytes
from modules.services import Services
from modules.ui.editors import check_version, download, with_rows_changed
from modules.ui.panel import Content, content, macros, uploaded

PICTURE_PIXELS = 480
UNSAVED_PICTURES = 16
NO_PICTURE = "none"


class CharacterEditor:
    def __init__(self, services: Services) -> None:
        self._services, self._cards = services, services.gallery.cards
        self._unsaved_pictures: dict[str, bytes] = {}  # too large to travel with each key press

    def act(self, action: str, event: gr.EventData, form: Form) -> Content | None:
        """None goes back to the list."""
        if action in ("open", "open-lore"):
            return self._open(event.subject, shows_lore=action == "open-lore") | {"reveal": True}
        if action == "export-lore":
            card = self._cards.get(event.subject)
            book = lorebook_document({"spec": "lorebook_v3", "data": own_book(card)}, card.name)
            return download(f"{slug(card.name)}-lore.json", json_bytes(book))
        if action == "delete":
            self._cards.delete(form["id"])
            return None
        if action in ("save", "duplicate"):
            return self._save(form, as_copy=action == "duplicate")
        if action == "export":
            card = self._draft(self._saved(form["id"]), form)
            write = formats.card_png if event.subject == "png" else formats.card_json
            return download(f"{slug(card.name)}.{event.subject}", write(card))
        if action == "picture":
            form = form | {"picture": self._keep_picture(event) or form["picture"]}
        elif action == "no-picture":
            form = form | {"picture": NO_PICTURE}
        return self._draw(with_rows_changed(form, action, event.subject), is_unsaved=True)

    def tokens(self, form: Form) -> Content:
        status, draw = self._services.manager.status, macros("character_editor")
        # A card that is only being written is not sent to another server to be counted.
        if status.state == "ready" and status.loaded and not status.loaded.model.facts.served:
            with suppress(LoadstoneError):  # it has just been unloaded, or cannot count
                counted = tokens.count(form, status.loaded.backend.count_tokens)
                model, context = status.loaded.model.name, status.loaded.plan.ctx_size
                return content([draw.tokens(counted, model, context)])
        return content([draw.tokens(tokens.count(form, tokens.estimate), "", 0)])

    def _open(self, id: str, *, shows_lore: bool = False) -> Content:
        card = self._cards.get(id) if id else _blank()
        hidden = {"id": id, "version": editing.version(card_document(card)), "picture": ""}
        return self._draw(editing.card_form(card) | hidden, shows_lore=shows_lore)

    def _save(self, form: Form, *, as_copy: bool) -> Content:
        id, saved = form["id"], self._saved(form["id"])
        if as_copy:
            name = f"{saved.name} (copy)" if form["name"].strip() == saved.name else form["name"]
            id = self._cards.add(self._draft(saved, form | {"name": name}))
        else:
            if saved.name and not source_of(id):
                check_version(form, card_document(saved))
            id = self._cards.save(id if saved.name else "", self._draft(saved, form))
        is_copy = form["id"] not in ("", id)
        gr.Info(
            "Saved as your own copy." if is_copy else "Saved, for its next reply.", 3, title="Done"
        )
        return self._open(id)

    def _saved(self, id: str) -> Card:
        """Blank if it is new, or has since been deleted or damaged. It is then saved anew."""
        return self._cards.get(id) if id in self._cards.listings() else _blank()

    def _draft(self, saved: Card, form: Form) -> Card:
        card = editing.edited_card(saved, form)
        if not (key := form["picture"]):
            return card
        if key != NO_PICTURE and key not in self._unsaved_pictures:
            raise LoadstoneError("The new picture is no longer at hand. Choose it again.")
        return with_picture(card, self._unsaved_pictures.get(key))

    def _keep_picture(self, event: gr.EventData) -> str | None:
        for _, data in uploaded(event):
            newest = list(self._unsaved_pictures.items())[1 - UNSAVED_PICTURES :]
            key = secrets.token_hex(8)
            self._unsaved_pictures = dict(newest) | {key: pictures.portrait(data)}
            return key
        return None

    def _draw(self, form: Form, *, is_unsaved: bool = False, shows_lore: bool = False) -> Content:
        id, books, presets = form["id"], self._services.gallery.books, self._services.presets
        if unsaved := self._unsaved_pictures.get(form["picture"]):
            picture: str | None = pictures.thumbnail(unsaved, PICTURE_PIXELS)
        else:
            picture = None if form["picture"] else self._cards.thumbnail(id, PICTURE_PIXELS)
        names = books.names()
        linkable = {id: f"{id} (missing)" for id in editing.links(form)} | names
        drawn = macros("character_editor").editor(
            form,
            editing.rows(form, "greeting"),
            editing.rows(form, "entry"),
            picture=picture,
            source=source_of(id),
            presets=presets.names(),
            preset_now=form["preset"] and presets.current_name(form["preset"]),
            books=linkable,
            world=names.get(books.world_of(self._saved(id)) or ""),
            is_unsaved=is_unsaved,
            shows_lore=shows_lore,
        )
        return content([drawn], fresh=True, tokens=self.tokens(form))


def _blank() -> Card:
    return tidy_card(Card({}), "")
