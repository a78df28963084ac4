"""The Loaders tab: each loader's environments, and the cache of repacks."""

from typing import Any

import gradio as gr

from modules.services import Services
from modules.serving.repack_cache import GIB
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, panel

LOG_TAIL_BYTES = 6000


class LoadersTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        with gr.Row(elem_classes="sheet"):
            with gr.Column(min_width=320):
                self.loaders = panel("loaders")
            with gr.Column(min_width=320):
                self._repacks = panel("repacks")

    def connect(self, tab: gr.Tab) -> None:
        tab.select(self._open, None, [self.loaders, self._repacks], **QUIET)
        self.loaders.click(self._act_on_loader, None, self.loaders, **QUIET)
        self._repacks.click(self._act_on_repacks, None, self._repacks, **QUIET)

    def refresh(self) -> Content:
        installations, draw = self._services.installations, macros("loaders")
        shelves = sorted(
            installations.shelves.values(),
            key=lambda shelf: (not shelf.engine.installs_itself, not shelf.recipes),
        )
        rows = [
            draw.loader(
                shelf,
                installations.status(shelf.spec),
                installations.installs.latest(shelf.spec.id),
                shelf.log_tail(LOG_TAIL_BYTES),
            )
            for shelf in shelves
        ]
        return content([draw.loaders(rows, self._services.specs)])

    def _open(self) -> tuple[Content, Content]:
        return self.refresh(), self._draw_repacks()

    def _act_on_loader(self, event: gr.EventData) -> Content:
        services, installs = self._services, self._services.installations.installs
        with errors_shown():
            shelf = services.installations.shelf(event.subject)
            if event.action in ("install", "upgrade"):
                installs.start(shelf.spec.id, event.action)
            elif event.action == "cancel":
                installs.cancel(shelf.spec.id)
            elif event.action == "rollback":
                shelf.roll_back()
                gr.Info("The next load uses the earlier environment.", title="Rolled back")
            elif event.action in ("remove", "remove-old"):
                shelf.remove(keep_current=event.action == "remove-old")
        return self.refresh()

    def _act_on_repacks(self, event: gr.EventData) -> Any:
        cache = self._services.repacks
        with errors_shown():
            if event.action == "budget":
                cache.set_budget(event.form["budget"])
            elif event.action == "clear":
                cache.clear()
            for copy in cache.copies():
                if event.action == "delete" and copy.path.name == event.subject:
                    cache.delete([copy.path])
            return self._draw_repacks()
        return gr.skip()

    def _draw_repacks(self) -> Content:
        cache = self._services.repacks
        drawn = macros("loaders").repacks(cache.copies(), cache.budget, f"{cache.budget / GIB:g}")
        return content([drawn], fresh=True)
