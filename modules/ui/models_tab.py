"""The Models tab: what is loaded and why, the library, and the load settings."""

from typing import Any

import gradio as gr

from loaders.protocol import LoadOptions
from loaders.settings import Setting, declared, updated
from modules.library.inspection import Model
from modules.services import Services
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, panel

AUTOMATIC = "Automatic"


class ModelsTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        with gr.Row(elem_classes="sheet"):
            with gr.Column(scale=5, min_width=320):
                self.current = panel("current")
                self.library = panel("library")
            with gr.Column(scale=2, min_width=260):
                with gr.Column(elem_classes="card"):
                    gr.Markdown("## Settings for the next load")
                    self._controls = {
                        name: self._control(name, setting)
                        for name, setting in declared(LoadOptions).items()
                    }
                self._loaders = panel("loaders")

    def connect(self, tab: gr.Tab) -> None:
        tab.select(self._draw_tab, None, [self.library, self._loaders], **QUIET)
        self.current.click(self._act, None, self.current, **QUIET)
        self.library.click(self._load, list(self._controls.values()), self.current, **QUIET)

    def refresh(self) -> Content:
        return content([macros("models").current(self._services.manager.status)])

    def _control(self, name: str, setting: Setting) -> gr.Dropdown | gr.Textbox:
        label = name.replace("_", " ").replace("ctx", "context").capitalize().replace("Gpu", "GPU")
        if name == "loader":
            choices = [AUTOMATIC, *(spec.id for spec in self._services.launcher.specs)]
            return gr.Dropdown(choices, value=AUTOMATIC, label=label, info=setting.help)
        return gr.Textbox(label=label, info=setting.help, placeholder=AUTOMATIC, max_lines=1)

    def _load(self, event: gr.EventData, *values: Any) -> Content:
        given = {
            name: value
            for name, value in zip(self._controls, values, strict=True)
            if value and value.strip() not in ("", AUTOMATIC)
        }
        with errors_shown():
            library = self._services.library
            if not (model := library.named(event.subject)):
                raise library.not_found(event.subject)
            self._services.manager.load_in_background(model, updated(LoadOptions(), given))
        return self.refresh()

    def _act(self, event: gr.EventData) -> Content:
        manager = self._services.manager
        with errors_shown():
            if event.action == "cancel":
                manager.cancel_load()
            elif event.action == "unload":
                manager.unload()
            elif loaded := manager.status.loaded:
                manager.load_in_background(loaded.model, loaded.options)
        return self.refresh()

    def _draw_tab(self) -> tuple[Content, Content]:
        draw, library, launcher = macros("models"), self._services.library, self._services.launcher
        entries = library.scan()
        usable = [entry for entry in entries if isinstance(entry, Model)]
        broken = [entry for entry in entries if not isinstance(entry, Model)]
        environments = launcher.environments
        loaders = draw.loaders(launcher.specs, environments.by_loader, environments.missing())
        return content([draw.library(usable, broken, library.folders)]), content([loaders])
