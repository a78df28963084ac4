"""The top bar: the model and its switcher, and the open chat's context meter and setup."""

from modules.chat.archive import TEMPORARY
from modules.services import Services
from modules.ui.frame.drawer import Drawer
from modules.ui.frame.meter import usage_of
from modules.ui.frame.regions import View
from modules.ui.models_tab import awaits_install
from modules.ui.panel import macros

METERED_MESSAGES = 200


class TopBar:
    def __init__(self, services: Services, drawer: Drawer) -> None:
        self._services, self._drawer = services, drawer

    def draw_model(self, _: View) -> list[str]:
        manager = self._services.manager
        return [macros("top_bar").model(manager.status, manager.own_hold)]

    def draw_state(self, _: View) -> list[str]:
        manager = self._services.manager
        return [macros("top_bar").state(manager.status, manager.own_hold)]

    def models_depend_on(self, _: View) -> object:
        """The library is read again whenever the switcher is opened."""
        status = self._services.manager.status
        return status.state, status.model and status.model.path

    def draw_models(self, _: View) -> list[str]:
        models = self._services.library.chat_models()
        status = self._services.manager.status
        models.sort(key=lambda each: not (status.model and each.path == status.model.path))
        return [macros("top_bar").models(models, status)]

    def draw_chat(self, view: View) -> list[str]:
        services, draw = self._services, macros("top_bar")
        chat, setup = services.archive.chat(view.chat), self._drawer.setup_of(view.chat)
        # A browser keeps a window's title in its history.
        title = chat and ("Temporary chat" if chat.id.startswith(TEMPORARY) else chat.title)
        parts = [draw.title(title or ""), ""]
        if loaded := services.manager.own:
            messages = services.conversations.messages(chat.id, METERED_MESSAGES) if chat else []
            usage = usage_of(messages, setup, loaded.model.name)
            parts[1] = draw.meter(usage, loaded.backend.capabilities.context)
        return parts

    def load(self, name: str) -> dict[str, str]:
        library = self._services.library
        if not (model := library.named(name)):
            raise library.not_found(name)
        if loader := awaits_install(self._services, model):
            return {"say": f"{model.name} needs {loader}. Install that here.", "tab": "Loaders"}
        self._services.load(model)
        return {}
