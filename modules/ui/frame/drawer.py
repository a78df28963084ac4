"""The drawer, which holds the open chat's `Setup`, and the button that sums that up."""

import threading
from dataclasses import fields, replace

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from modules.chat.archive import TEMPORARY
from modules.chat.chats import Setup
from modules.library.inspection import Model
from modules.services import Services
from modules.ui.frame.regions import View
from modules.ui.panel import macros


class Drawer:
    def __init__(self, services: Services) -> None:
        self._services, self._archive = services, services.archive
        self._changing = threading.Lock()
        self._read: tuple[object, dict[str, str]] = None, {}  # the library's paths, and its models

    def setup_of(self, chat_id: str) -> Setup:
        """With no chat, what a new one would have. Presets go by the names that they have now."""
        setup = chat.setup if (chat := self._archive.chat(chat_id)) else self._archive.usual_setup
        preset, versus = map(self._current_name, (setup.preset, setup.versus_preset))
        return replace(setup, preset=preset, versus_preset=versus)

    def depends_on(self, view: View) -> object:
        """The lists of files are read again whenever the drawer comes into view."""
        chat, loaded = self._archive.chat(view.chat), self._services.manager.own
        reads_ahead = self._services.ahead.is_on, self._services.ahead.obstacles
        model = loaded and (loaded.model.path, loaded.backend.capabilities)
        return view.chat, chat and chat.setup, self._archive.usual_setup, model, reads_ahead

    def draw_summary(self, view: View) -> list[str]:
        setup, gallery = self.setup_of(view.chat), self._services.gallery
        name = gallery.characters().get(setup.character) if setup.character else None
        picture = setup.character and name and gallery.thumbnail(setup.character)
        return [macros("drawer").summary(setup, name or setup.character, picture)]

    def draw(self, view: View) -> list[str]:
        services, setup = self._services, self.setup_of(view.chat)
        gallery, loaded = services.gallery, services.manager.own
        characters, usual = gallery.characters(), self.setup_of("")
        form = macros("drawer").form(
            view.chat,
            setup,
            picture=setup.character in characters and gallery.thumbnail(setup.character),
            characters=characters,
            personas=gallery.personas(),
            presets={name: name for name in services.presets.names()},
            hold=services.manager.own_hold,
            models=self._models(),
            thinking=loaded.backend.capabilities.thinking if loaded else (),
            is_usual=usual == replace(setup, character=None, versus_model=None, versus_preset=None),
            reads_ahead=services.ahead.is_on,
            obstacles=services.ahead.obstacles,
        )
        return [form]

    def change(self, chat_id: str, name: str, value: str) -> str:
        """One field at a time, so that a page that is behind undoes nothing. Gives the chat."""
        if name not in (each.name for each in fields(Setup)):
            raise LoadstoneError(f"A chat has no setting {name!r}.", "invalid_request")
        with self._changing:
            if chat_id.startswith(TEMPORARY) and not self._archive.chat(chat_id):
                chat_id = self._archive.create(is_temporary=True)  # or a saved one would be made
            changes = {name: well_formed(value) if value.strip() else None}
            setup = replace(self.setup_of(chat_id), **changes)
            return self._services.conversations.set_up(chat_id, setup)

    def _models(self) -> dict[str, str]:
        """Reading every model is too slow to repeat for each pause in typing."""
        library = self._services.library
        if (paths := library.paths()) != self._read[0]:
            self._read = paths, {m.name: _label(m) for m in library.chat_models()}
        return self._read[1]

    def _current_name(self, preset: str | None) -> str | None:
        return preset and (self._services.presets.current_name(preset) or preset)


def _label(model: Model) -> str:
    served = model.facts.served
    return f"{model.name} (sent to {served.hosts})" if served else model.name
