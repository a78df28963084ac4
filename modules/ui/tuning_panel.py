"""The tuner on the page: a model, its tuning's progress, and the trials that decided its plan."""

from contextlib import suppress

import gradio as gr

from loaders.errors import LoadstoneError
from modules.evaluation.runner import Task
from modules.evaluation.tuning.tuner import Tuner, forget_tuning
from modules.library.inspection import Model
from modules.services import Services
from modules.serving.advisor import Advice
from modules.serving.tunings import LAPSED
from modules.ui.frame.regions import Region, View, region_panel
from modules.ui.panel import QUIET, errors_shown, macros
from modules.ui.table_panel import local_names, present_options

KIND = "tuning"


class TuningPanel:
    def __init__(self, services: Services) -> None:
        self._services, self._chosen = services, ""
        # Both are slow to find, so they are kept between the drawings of a task's progress.
        self._names: list[str] = []
        self._advice: Advice | None = None
        self.regions = {"tuning": Region(self._draw)}
        region_panel("tuning", self._act)

    def connect(self, tab: gr.Tab) -> None:
        tab.select(self._look, **QUIET).then(None, js="() => void loadstoneRegions.refresh()")

    def _look(self) -> None:
        services, advice = self._services, None
        names = local_names(services)
        self._chosen = self._chosen if self._chosen in names else next(iter(names), "")
        with suppress(LoadstoneError):  # tuning it says what is wrong
            model = services.model_named(self._chosen)
            hardware = services.manager.hardware_for_next_load()
            advice = services.advisor.advise(model, present_options(services, model), hardware)
        self._names, self._advice = names, advice

    def _act(self, event: gr.EventData) -> None:
        services = self._services
        if event.action == "cancel":
            services.runner.cancel()
            return
        with errors_shown():
            model = services.model_named(event.form["model"])
            self._chosen = model.name
            if event.action == "tune":
                tuner = Tuner(services.manager, model, present_options(services, model))
                tuner.rivals()  # or raises why it cannot be tuned
                services.runner.start(KIND, f"Tuning {model.name}", lambda it: self._run(tuner, it))
            if event.action == "forget":
                forget_tuning(services.manager, model)
                self._take_effect(model)
            else:
                self._look()

    def _run(self, tuner: Tuner, task: Task) -> None:
        tuner.run(task)
        self._take_effect(tuner.model)

    def _take_effect(self, model: Model) -> None:
        """The user's own model gets its new plan now, and not at some later load."""
        self._look()
        services, own = self._services, self._services.manager.own
        if own and own.model.path == model.path:
            hardware = services.manager.hardware_for_next_load()
            plan = services.advisor.advise(model, own.options, hardware).loadable()[0]
            if (plan.threads, plan.settings) != (own.plan.threads, own.plan.settings):
                services.load(model, own.options)

    def _draw(self, _: View) -> list[str]:
        if not self._names:
            return []
        advice, task = self._advice, self._services.runner.latest(KIND)
        has_lapsed = advice and any(LAPSED in plan.reasons for plan in advice.ranking.plans[:1])
        return [macros("tuning").card(self._names, self._chosen, task, advice, has_lapsed)]
