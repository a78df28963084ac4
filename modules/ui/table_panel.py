"""The loader table on the page: what to measure, its progress, and the tables so far."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import gradio as gr

from loaders.errors import LoadstoneError
from modules.evaluation.perplexity import Text
from modules.evaluation.table import export
from modules.evaluation.table.measure import Measurement
from modules.evaluation.table.recommendation import Recommendation
from modules.evaluation.table.table import Table
from modules.library.inspection import Model
from modules.planning.options import Options
from modules.services import Services
from modules.serving.kept_plans import OPEN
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

KIND = "table"
MOST_SHOWN = 30


class TablePanel:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._own_text: Text | None = None
        self._looks = 0  # a recommendation is worked out again at each
        self.regions = {
            "table-task": Region(self._draw_task),
            "tables": Region(self._draw_tables, lambda _: (services.tables.changes, self._looks)),
        }
        self._form = panel("table-form")
        region_panel("table-task", self._cancel)
        self._tables = panel("tables", elem_classes="follows")

    def connect(self, tab: gr.Tab) -> None:
        events = (
            tab.select(self._open, None, self._form, **QUIET),
            self._form.click(self._act_on_form, None, self._form, **QUIET),
            self._tables.click(self._act_on_table, None, self._form, **QUIET),
        )
        for event in events:
            event.then(None, js="() => void loadstoneRegions.refresh()")

    def _open(self) -> Content:
        self._looks += 1
        return self._draw_form()

    def _draw_form(self) -> Content:
        return content([macros("table").form(local_names(self._services), self._own_text)])

    def _act_on_form(self, event: gr.EventData) -> Any:
        services = self._services
        with errors_shown():
            if event.action == "measure":
                model = services.model_named(event.form["model"])
                options = {
                    k: v for k, v in present_options(services, model).items() if k not in OPEN
                }
                text, is_timed = self._own_text or Text.default(), event.form["measures"] == "all"
                work = Measurement(
                    services.manager, services.tables, model, options, text, is_timed
                )
                services.runner.start(KIND, f"Measuring {model.name}", work.run)
            elif event.action == "own-text":
                for name, data in uploaded(event):
                    self._own_text = Text.of(name, data)
            elif event.action == "default-text":
                self._own_text = None
            return self._draw_form()
        return gr.skip()

    def _act_on_table(self, event: gr.EventData) -> Any:
        services, (table_id, _, summary) = self._services, event.subject.partition(" ")
        self._looks += 1
        with errors_shown():
            if not (table := next((t for t in services.tables.tables() if t.id == table_id), None)):
                raise LoadstoneError("That table has been deleted.")
            if event.action == "delete":
                services.tables.delete(table.id)
            elif event.action == "accept":
                model = services.library.at(Path(table.path))
                services.accept_recommended(model, present_options(services, model), summary)
                self._looks += 1
                gr.Info("The model has that plan from now on.", title="Done")
            else:
                name = f"loader-table-{table.date[:10]}-{table.id[:4]}.{event.action}"
                file = offer_file(name, export.FORMS[event.action](table).encode(errors="replace"))
                return content([], partial=True, download=file)
        return gr.skip()

    def _cancel(self, _: gr.EventData) -> None:
        self._services.runner.cancel()

    def _draw_task(self, _: View) -> list[str]:
        return [macros("table").task(self._services.runner.latest(KIND))]

    def _draw_tables(self, _: View) -> list[str]:
        if not (tables := self._services.tables.tables()[:MOST_SHOWN]):
            return []
        draw, (latest, *earlier) = macros("table"), tables
        recommended = self._recommended(latest) if latest.is_complete else None
        return [draw.latest(latest, recommended, export), draw.history(earlier, export)]

    def _recommended(self, table: Table) -> Recommendation | None:
        services = self._services
        with suppress(LoadstoneError):  # the model may have gone
            model = services.library.at(Path(table.path))
            hardware = services.manager.hardware_for_next_load()
            advice = services.advisor.advise(model, present_options(services, model), hardware)
            return services.recommender.recommend(advice)
        return None


def local_names(services: Services) -> list[str]:
    """Of the chat models that run on this machine, the user's own first."""
    own = services.manager.status.model
    models = *([own] if own else []), *services.library.chat_models()
    return list(dict.fromkeys(model.name for model in models if not model.facts.served))


def present_options(services: Services, model: Model) -> Options:
    """Those that it has now, or would be loaded with."""
    own = services.manager.own
    is_own = own and own.model.path == model.path
    return own.options if own and is_own else services.manager.usual_options(model)
