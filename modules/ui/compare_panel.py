"""The Benchmarks tab's comparisons: a form for two sides, and the results so far."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr

from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.evaluation.compare import verdict, wording
from modules.evaluation.compare.comparer import Material
from modules.evaluation.compare.exports import EXPORTS
from modules.evaluation.compare.prompts import Prompts
from modules.evaluation.compare.sides import Side, read_settings
from modules.evaluation.perplexity import Text
from modules.planning.options import load_settings, without_loader
from modules.services import Services
from modules.ui.frame.regions import Region, View, region_panel
from modules.ui.panel import (
    QUIET,
    Content,
    content,
    errors_shown,
    macros,
    offer_file,
    panel,
    uploaded,
)

CHOSEN_FROM_LISTS = ("loader", "cache_type", "environment")


class ComparePanel:
    def __init__(self, services: Services) -> None:
        self._services, self._material = services, Material()
        self._opened: tuple[str, object] = ("", None)  # an id, and the history's files at the time
        self.regions = {
            "comparing": Region(self._draw_task),
            "comparisons": Region(self._draw_results, lambda _: (self._files, self._opened)),
        }
        self._form = panel("compare")
        region_panel("comparing", self._cancel)
        self._results = panel("comparisons", elem_classes="follows")

    def connect(self, tab: gr.Tab) -> None:
        tab.select(self._draw_form, None, self._form, **QUIET)
        for view, act in ((self._form, self._act_on_form), (self._results, self._act_on_results)):
            clicked = view.click(act, None, self._form, **QUIET)
            clicked.then(None, js="() => void loadstoneRegions.refresh()")

    @property
    def _files(self) -> object:
        return self._services.comparer.history.files

    def _draw_form(self) -> Content:
        services = self._services
        own, shelves = services.manager.own, services.installations.shelves.values()
        models = [each.name for each in services.library.chat_models()]
        if own and own.model.name not in models:
            models.insert(0, own.model.name)
        installed = [[each.folder.name for each in shelf.installed] for shelf in shelves]
        choices = {
            "loader": [s.id for s in services.specs if s.engine and self._is_installed(s.id)],
            "cache_type": load_settings(services.specs)["cache_type"].choices,
            "environment": [name for names in installed if len(names) > 1 for name in names],
        }
        about = models, own and own.model.name, choices, services.presets.names(), self._material
        return content([macros("compare").form(*about)])

    def _is_installed(self, loader: str) -> bool:
        return bool(self._services.installations.shelf(loader).current)

    def _act_on_form(self, event: gr.EventData) -> Any:
        with errors_shown():
            if event.action == "start":
                self._start(event.form)
            elif event.action == "usual":
                self._material = Material()
            for name, data in uploaded(event):
                if event.action == "prompts":
                    self._material = replace(self._material, prompts=Prompts.of(name, data))
                else:
                    self._material = replace(self._material, text=Text.of(name, data))
        return gr.skip() if event.action == "start" else self._draw_form()

    def _start(self, form: Mapping[str, str]) -> None:
        services = self._services
        first, second = self._side(form, "a"), self._side(form, "b")
        values = {"max_tokens": form["max_tokens"].strip() or None}
        ask = Ask("run", (), Setup(preset=form["preset"] or None), values)
        services.replies.check(ask)
        work = partial(services.comparer.run, first, second, replace(self._material, ask=ask))
        services.runner.start("compare", f"Comparing {first.model.name}", work)

    def _side(self, form: Mapping[str, str], letter: str) -> Side:
        services, name = self._services, form.get(f"{letter}-model") or form.get("a-model", "")
        model = services.model_named(name)
        listed = ((each, form.get(f"{letter}-{each}")) for each in CHOSEN_FROM_LISTS)
        pairs = [f"{each}={value}" for each, value in listed if value]
        pairs += re.split(r"[\s,;]+(?=[\w-]+\s*=)", form[f"{letter}-more"])
        given = read_settings(pairs, services.specs)
        usual = services.manager.usual_options(model)
        return Side(model, {**(without_loader(usual) if "loader" in given else usual), **given})

    def _cancel(self, _: gr.EventData) -> None:
        self._services.runner.cancel()

    def _draw_task(self, _: View) -> list[str]:
        return [macros("compare").task(self._services.runner.latest("compare"))]

    def _draw_results(self, _: View) -> list[str]:
        """The newest is open, until another is chosen."""
        comparisons, draw = self._services.comparer.history.all(), macros("compare")
        if not comparisons:
            return [""]
        wanted, files = self._opened
        chosen = (each for each in comparisons if each.id == wanted and files == self._files)
        shown = next(chosen, comparisons[0])
        return [draw.result(shown, wording, verdict), draw.history(comparisons, shown, wording)]

    def _act_on_results(self, event: gr.EventData) -> Any:
        history = self._services.comparer.history
        with errors_shown():
            if event.action == "open":
                self._opened = event.subject, self._files
            elif event.action == "delete":
                history.delete(event.subject)
            elif export := EXPORTS.get(event.action):
                found = history.find(event.subject)
                file = offer_file(f"comparison-{found.id}.{event.action}", export(found).encode())
                return content([], partial=True, download=file)
        return gr.skip()
