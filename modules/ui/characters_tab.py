"""The Characters tab: lists of characters, lorebooks and personas, or the editor of one.

The page holds all the state, in the one form that is showing.
"""

from typing import Any

import gradio as gr

from modules.characters.cards import source_of
from modules.characters.gallery import EXTENSION
from modules.characters.values import readable
from modules.moving.outcome import Outcome
from modules.services import Services
from modules.ui.character_editor import CharacterEditor
from modules.ui.lorebook_editor import LorebookEditor
from modules.ui.panel import (
    QUIET,
    Content,
    content,
    errors_shown,
    macros,
    on_opening,
    panel,
    uploaded,
)
from modules.ui.persona_editor import PersonaEditor

PAGE = 24  # characters
TILE_PIXELS = 288


class CharactersTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._character = CharacterEditor(services)
        self._editors = {
            "character": self._character.act,
            "lorebook": LorebookEditor(services.gallery).act,
            "persona": PersonaEditor(services.gallery).act,
        }
        with gr.Column(elem_classes="sheet", elem_id="characters-sheet"):
            self._view = panel("characters")
            # Apart, so that a late count cannot take the place of another answer.
            self._tokens = panel("character-tokens")

    def connect(self, tab: gr.Tab) -> None:
        panels = [self._view, self._tokens]
        on_opening(tab, self._open, panels, "loadstoneCharacters.form()")
        self._view.click(self._act, None, panels, **QUIET)

    def _open(self, form: dict[str, str]) -> tuple[Any, Any]:
        """An open editor is left as it is."""
        if "editing" not in form:
            return self._list(form.get("section", "character"), form), gr.skip()
        return gr.skip(), self._character.tokens(form) if "first_mes" in form else gr.skip()

    def _act(self, event: gr.EventData) -> tuple[Any, Any]:
        form = {name: readable(text) for name, text in event.form.items()}
        request = {"request": event.request}
        if event.action == "count":
            return gr.skip(), self._character.tokens(form) | request
        with errors_shown():
            drawn = self._answer(event, form)
            tokens = drawn.pop("tokens", None)
            return drawn | request, tokens | request if tokens else gr.skip()
        return gr.skip(), gr.skip()

    def _answer(self, event: gr.EventData, form: dict[str, str]) -> Content:
        """An editor's actions are named like `persona.save`."""
        kind, _, action = event.action.rpartition(".")
        if kind:
            return self._editors[kind](action, event, form) or self._list(kind, {})
        if action == "show":
            return self._list(event.subject, {}) | {"fresh": True}
        if action == "import":
            outcome = self._services.importer.import_files(uploaded(event))
            came = outcome.imported + outcome.already_here
            kinds = [each.kind for each in came if each.kind in self._editors]
            section = form["section"] if form["section"] in kinds or not kinds else kinds[0]
            return self._list(section, {}, outcome) | {"fresh": True}
        shown = int(form["shown"]) + PAGE if action == "more" else PAGE
        return self._list(form["section"], form | {"shown": str(shown)})

    def _list(self, section: str, form: dict[str, str], outcome: Outcome | None = None) -> Content:
        gallery, draw = self._services.gallery, macros("characters")
        query, shown = form.get("query", ""), int(form.get("shown", PAGE))
        if section == "lorebook":
            holders = {
                id: each for id, each in gallery.cards.search("").items() if each.lore_entries
            }
            books = gallery.books
            body = draw.lorebooks(books.listings(), books.everywhere, holders)
        elif section == "persona":
            body = draw.personas(gallery.users.all(), gallery.users.default)
        else:
            found = list(gallery.cards.search(query).items())
            tiles = [
                draw.tile(id, each, gallery.cards.thumbnail(id, TILE_PIXELS), source_of(id))
                for id, each in found[:shown]
            ]
            body = draw.gallery(tiles, len(found) - shown, query)
        is_on = any(each.name == EXTENSION for each in self._services.extensions.active)
        news = draw.news(is_on, gallery.problems(), outcome)
        return content([draw.bar(section, query, shown), news, body])
