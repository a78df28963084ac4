"""The Loaders tab: each loader's environments, and the caches of repacks and of prefixes."""

from functools import partial
from typing import Any

import gradio as gr

from loaders.errors import LoadstoneError
from modules.environments.shelf import Shelf
from modules.evaluation.compare import verdict, wording
from modules.evaluation.compare.comparer import Material
from modules.planning.options import without_loader
from modules.services import Services
from modules.ui.frame.regions import Region, View, region_panel
from modules.ui.panel import QUIET, Content, content, errors_shown, macros, on_opening, panel

LOG_TAIL_BYTES = 6000


class LoadersTab:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.regions = {"loaders": Region(self._draw_loaders)}
        with gr.Row(elem_classes="sheet"):
            with gr.Column(min_width=320, scale=3):
                region_panel("loaders", self._act_on_loader)
            with gr.Column(min_width=320, scale=2):
                self._repacks = panel("repacks")
                self._prefixes = panel("prefixes")

    def connect(self, tab: gr.Tab) -> None:
        panels = [self._repacks, self._prefixes]
        on_opening(tab, lambda _: [self._draw_repacks(), self._draw_prefixes()], panels)
        self._repacks.click(self._act_on_repacks, None, self._repacks, **QUIET)
        self._prefixes.click(self._act_on_prefixes, None, self._prefixes, **QUIET)

    def _draw_loaders(self, _: View) -> list[str]:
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
                shelf.builder.log_tail(LOG_TAIL_BYTES),
                self._draw_offer(shelf) if shelf.offered else "",
            )
            for shelf in shelves
        ]
        return [draw.loaders(rows)]

    def _draw_offer(self, shelf: Shelf) -> Any:
        services, check = self._services, self._services.upgrade_check(shelf)
        found = check.latest(services.comparer.history.all())
        summary = macros("compare").summary(found, wording, verdict) if found else ""
        task = services.runner.latest(f"upgrade {shelf.spec.id}")
        return macros("loaders").offer(shelf, check.choices, task, summary)

    def _compare(self, shelf: Shelf, name: str) -> None:
        services, check = self._services, self._services.upgrade_check(shelf)
        if not (path := check.choices.get(name)):
            raise LoadstoneError(f"{name} is no longer in the library.")
        usual = without_loader(services.manager.start_up_options)
        sides = check.sides(services.library.at(path), usual)
        work = partial(services.comparer.run, *sides, Material())
        services.runner.start(f"upgrade {shelf.spec.id}", f"Comparing {name}", work)

    def _act_on_loader(self, event: gr.EventData) -> None:
        services, installs = self._services, self._services.installations.installs
        if event.action == "cancel" and not event.subject:
            services.runner.cancel()
            return
        with errors_shown():
            shelf = services.installations.shelf(event.subject)
            if event.action in ("install", "upgrade"):
                installs.start(shelf.spec.id, event.action)
            elif event.action == "cancel":
                installs.cancel(shelf.spec.id)
            elif event.action == "compare":
                self._compare(shelf, event.form["model"])
            elif event.action == "switch":
                shelf.switch()
                gr.Info("Switched. The next load uses the new environment.", title="Done")
            elif event.action == "stay":
                shelf.stay()
            elif event.action == "rollback":
                shelf.roll_back()
                gr.Info("Rolled back. The next load uses the earlier environment.", title="Done")
            elif event.action in ("remove", "remove-old"):
                shelf.remove(keep_current=event.action == "remove-old")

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
        drawn = macros("loaders").repacks(cache.copies(), cache.budget)
        return content([drawn], fresh=True)

    def _act_on_prefixes(self, event: gr.EventData) -> Any:
        with errors_shown():
            if event.action == "budget":
                self._services.prefixes.set_budget(event.form["budget"])
            elif event.action == "clear":
                self._services.prefixes.clear()
            return self._draw_prefixes()
        return gr.skip()

    def _draw_prefixes(self) -> Content:
        cache = self._services.prefixes
        drawn = macros("loaders").prefixes(cache.size, cache.budget)
        return content([drawn], fresh=True)
