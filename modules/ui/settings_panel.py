"""The load settings of one model. Its controls come from the specs, and each change replans."""

from dataclasses import dataclass
from typing import Any

import gradio as gr

from loaders.errors import LoadstoneError
from loaders.settings import Setting
from modules.library.inspection import Model
from modules.planning.options import (
    COMMON,
    find_loader,
    load_settings,
    parse_options,
    without_loader,
)
from modules.planning.plan import Plan
from modules.services import Services
from modules.serving.advisor import Advice
from modules.serving.kept_plans import OPEN
from modules.ui.panel import Content, content, errors_shown, macros, panel

LABELS = {
    "ctx_size": "Context size",
    "dtype": "Compute type",
    "cpu_experts": "Experts on the CPU",
    "lora": "LoRA adapter",
    "compress_pos_emb": "Linear RoPE scaling",
    "alpha_value": "NTK RoPE scaling",
    "rope_freq_base": "RoPE base",
}
UNFOLDED = ("loader", "ctx_size", "cache_type", "gpu_layers")
GPU_ONLY = ("gpu_layers", "gpu_split", "cpu_experts", "autosplit", "fp16_kernels", "kernel")


@dataclass(frozen=True)
class Control:
    name: str
    setting: Setting
    choices: tuple[str, ...]
    value: str  # empty if the planner chooses
    automatic: str  # what the planner chose
    source: str

    @property
    def is_common(self) -> bool:
        return self.name in UNFOLDED

    @property
    def label(self) -> str:
        return LABELS.get(self.name, self.name.replace("_", " ").capitalize().replace("Gpu", "GPU"))


class SettingsPanel:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.view = panel("settings")

    def open(self, model: Model | None) -> Content:
        if model is None:
            return content([macros("settings").unselected()], fresh=True)
        manager = self._services.manager
        if hold := manager.holds.get(model.path):
            return content([macros("settings").held(model, hold)], fresh=True)
        loaded = manager.status.loaded
        is_loaded = loaded and loaded.model.path == model.path
        given = loaded.options if loaded and is_loaded else manager.usual_options(model)
        return self._draw(model, dict(given), fresh=True)

    def act(self, event: gr.EventData) -> Any:
        with errors_shown():
            form = {name: text.strip() or None for name, text in event.form.items()}
            model = self._services.model_named(event.form["model"])
            drawn = self._act(event.action, event.subject, model, form)
            return drawn | {"request": event.request}
        return gr.skip()

    def _act(self, action: str, subject: str, model: Model, form: dict[str, Any]) -> Content:
        advisor = self._services.advisor
        if action == "reset":
            advisor.forget(model.path)
            return self._draw(model, {}, fresh=True)
        if action == "install":
            installations = self._services.installations
            installations.installs.start(installations.shelf(subject).spec.id, action)
        if action == "set":
            name, _, value = subject.partition("=")
            form[name] = value
        try:
            given = self._parse(form)
            drawn = self._draw(model, given, fresh=action == "set")
        except LoadstoneError as error:
            if action != "edit":
                raise
            return content([macros("settings").mistake(str(error))], partial=True)
        if action == "save":
            advisor.save(model, given)
            gr.Info("Saved. Every load of this model now starts from these settings.", title="Done")
            return self._draw(model, given)
        if action == "accept":
            self._services.accept_recommended(model, given, subject)
            gr.Info("The model has that plan from now on.", title="Done")
            return self._draw(model, {**given, **OPEN}, fresh=True)
        if action == "load":
            self._services.load(model, given)
        return drawn

    def _parse(self, form: dict[str, Any]) -> dict[str, Any]:
        """An empty control overrules what is saved. Another loader's settings are dropped."""
        specs = self._services.specs
        if loader := form.get("loader"):
            offered = COMMON | dict(find_loader(specs, loader).settings)
            form = {name: text for name, text in form.items() if name in offered}
        return dict.fromkeys(load_settings(specs)) | parse_options(form, specs)

    def _draw(self, model: Model, given: dict[str, Any], *, fresh: bool = False) -> Content:
        advisor, draw = self._services.advisor, macros("settings")
        hardware = self._services.manager.hardware_for_next_load()
        advice = advisor.advise(model, given, hardware)
        plan = next(iter(advice.ranking.plans), None)
        # Every loader is shown, whichever is chosen.
        ranking = advisor.rank_as_known(model, hardware, without_loader(advice.options))
        wanted = [advice.ranking.offered.loader] if advice.ranking.offered else []
        shelves = {spec.id: advisor.installations.shelf_for(spec) for spec in wanted}
        recommended = self._services.recommender.recommend(advice)
        settings = draw.settings(advice, plan, self._controls(advice, plan), shelves, recommended)
        return content([draw.mistake(""), settings, draw.plans(ranking, plan)], fresh=fresh)

    def _controls(self, advice: Advice, plan: Plan | None) -> list[Control]:
        specs, options = self._services.specs, advice.options
        automatic = _chosen_values(plan) if plan else {}
        choices = {"loader": tuple(spec.id for spec in specs if spec.engine)}
        if plan:
            types = (name for each in advice.ranking.plans for name in each.cache_types)
            choices["cache_type"] = tuple(dict.fromkeys(types))
            if plan.loader.engine:
                shelf = self._services.installations.shelf_for(plan.loader)
                choices["environment"] = tuple(each.folder.name for each in shelf.installed)
        controls = []
        for name, setting in load_settings(specs).items():
            is_common = name == "ctx_size" if advice.model.facts.served else name in COMMON
            applies = is_common or (plan is not None and name in plan.loader.settings)
            if name in options or (applies and (advice.hardware.gpus or name not in GPU_ONLY)):
                value, offered = _text(options.get(name, "")), choices.get(name, setting.choices)
                offered = ("true", "false") if setting.kind is bool else offered
                offered += (value,) if offered and value and value not in offered else ()
                source = advice.source_of(name, plan)
                controls.append(
                    Control(name, setting, offered, value, _text(automatic.get(name, "")), source)
                )
        return controls


def _chosen_values(plan: Plan) -> dict[str, Any]:
    gpus = plan.placement.gpus
    return {
        "loader": plan.loader.id,
        "ctx_size": plan.ctx_size,
        "cache_type": plan.cache_type,
        "gpu_layers": sum(use.layers for use in gpus),
        "gpu_split": tuple(round(use.total / 1024, 1) for use in gpus),
        "threads": plan.threads,
        "speculation": "auto" if plan.speculates else "off",
        **plan.settings,
    }


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(f"{each:g}" for each in value) if isinstance(value, tuple) else str(value)
