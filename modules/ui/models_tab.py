"""The Models tab: what is loaded and why, the library and its folders, and the load settings."""

from pathlib import Path
from typing import Any

import gradio as gr

from modules.library.inspection import Model
from modules.services import Services
from modules.ui.frame.regions import Region, View, region_panel
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, on_opening, panel
from modules.ui.remote_panel import RemotePanel
from modules.ui.settings_panel import SettingsPanel


class ModelsTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.regions = {"current": Region(self._draw_current)}
        with gr.Row(elem_classes="sheet"):
            with gr.Column(min_width=320):
                region_panel("current", self._act_on_current)
                self._library = panel("library")
                self._remote = RemotePanel(services, self._draw_library)
            with gr.Column(min_width=320):
                self._settings = SettingsPanel(services)

    def connect(self, tab: gr.Tab) -> None:
        settings = self._settings.view
        on_opening(tab, lambda _: self._open(), [self._library, settings])
        tab.select(self._remote.refresh, None, remote := self._remote.view, **QUIET)
        remote.click(self._remote.act, None, [remote, self._library], **QUIET)
        self._library.click(self._act_on_library, None, [self._library, settings], **QUIET)
        settings.click(self._settings.act, None, settings, **QUIET)

    def _draw_current(self, _: View) -> list[str]:
        manager, draw = self._services.manager, macros("models")
        own, statuses = manager.status, manager.statuses
        others = [s for s in statuses if s.model is not own.model or s.loaded is not own.loaded]
        return [draw.current(own), draw.others(others)]

    def _open(self) -> tuple[Content, Any]:
        settings = gr.skip()
        with errors_shown():
            settings = self._settings.open(self._services.manager.status.model)
        return self._draw_library(), settings

    def _act_on_library(self, event: gr.EventData) -> tuple[Any, Any]:
        services, library = self._services, self._services.library
        with errors_shown():
            if event.action in ("load", "select"):
                if not (model := library.named(event.subject)):
                    raise library.not_found(event.subject)
                # Then its settings have the button for that, which an error would only cover.
                needs_loader = event.action == "load" and bool(awaits_install(services, model))
                if event.action == "load" and not needs_loader:
                    services.load(model)
                reveal = event.action == "select" or needs_loader
                facts = {"reveal": reveal, "request": event.request}
                return gr.skip(), self._settings.open(model) | facts
            if event.action == "delete" and (path := library.paths().get(event.subject)):
                services.delete_model(path)
                return self._open()
            if event.action == "add-folder":
                services.add_folder(event.subject or event.form["folder"])
            elif event.action == "remove-folder":
                services.remove_folder(event.subject)
            return self._draw_library(), gr.skip()
        return gr.skip(), gr.skip()

    def _act_on_current(self, event: gr.EventData) -> None:
        manager = self._services.manager
        with errors_shown():
            if event.action == "cancel":
                manager.cancel_load()
            elif event.action == "unload":
                manager.release(Path(event.subject))
            elif loaded := manager.status.loaded:
                manager.load_in_background(loaded.model, loaded.options)

    def _draw_library(self) -> Content:
        draw, services, library = macros("models"), self._services, self._services.library
        entries = sorted(library.scan(), key=lambda entry: not isinstance(entry, Model))
        parts = [
            draw.library(entries, services.own_models.owns),
            draw.folders(library.folders, services.added_folders, library.offers()),
        ]
        return content(parts, fresh=True)


def awaits_install(services: Services, model: Model) -> str | None:
    """The loader that it needs, if no installed one takes it."""
    manager = services.manager
    options, hardware = manager.usual_options(model), manager.hardware_for_next_load()
    ranking = services.advisor.advise(model, options, hardware).ranking
    return ranking.offered.loader.id if ranking.offered and not ranking.plans else None
