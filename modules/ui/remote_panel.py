"""The Models tab's card of remote models. No key is ever drawn into it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import gradio as gr

from loaders.errors import LoadstoneError
from modules.library.remote_models import Remote, read_remote
from modules.services import Services
from modules.serving.remotes import Changes
from modules.ui.failures import EXPECTED, explain
from modules.ui.panel import Content, content, macros, panel

Lines = Sequence[tuple[bool | None, str]]  # whether each is good news, if news yet, and its text


class RemotePanel:
    def __init__(self, services: Services, draw_library: Callable[[], Content]) -> None:
        self._services, self._draw_library = services, draw_library
        self.view = panel("remote")

    def draw(self, editing: str | None = None, about: str = "", lines: Lines = ()) -> Content:
        """`editing` is the name whose form is open, or empty for a new one's."""
        paths = self._services.remotes.models.paths()
        remotes: dict[str, Remote | None] = dict.fromkeys(paths)
        for name, path in paths.items():
            with suppress(LoadstoneError):  # the library says what is wrong with it
                remotes[name] = read_remote(path)
        return content([macros("remote").card(remotes, editing, about, lines)])

    def refresh(self) -> Content:
        return self.draw() | {"unasked": True}

    def act(self, event: gr.EventData) -> Iterator[tuple[Content, Any]]:
        """With the library, if that has changed."""
        if event.action in ("save", "test"):
            editing = event.subject if event.action == "save" else None
            yield self.draw(editing, event.subject, [(None, "Asking the server…")]), gr.skip()
        yield self._answer(event)

    def _answer(self, event: gr.EventData) -> tuple[Content, Any]:
        name, remotes = event.subject, self._services.remotes
        try:
            match event.action:
                case "open":
                    return self.draw(name), gr.skip()
                case "test":
                    return self.draw(None, name, remotes.test(name)), gr.skip()
                case "remove":
                    self._services.delete_model(remotes.models.find(name))
                case "save":
                    return self._save(name, event.form), self._draw_library()
        except EXPECTED as error:
            editing = name if event.action == "save" else None
            return self.draw(editing, name, [(False, explain(error))]), gr.skip()
        return self.draw(), self._draw_library()

    def _save(self, name: str, form: dict[str, str]) -> Content:
        remotes, key = self._services.remotes, form["key"].strip()
        changes = Changes(
            form["addresses"],
            form["model"],
            embeds="embeds" in form,
            key=key if key or "forget-key" in form else None,
        )
        summary, *notes = (
            remotes.edit(name, changes) if name else remotes.add(form["name"], changes)
        )
        lines = [(True, summary), *((False, note) for note in notes)]
        return self.draw(None, name or form["name"].strip(), lines)
