"""A preset as a form, and back. Its controls come from the declarations of the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import ORDER, Sampling, check_sampling
from loaders.settings import Setting, updated
from modules.chat.lacking import all_lacking
from modules.chat.presets.orders import sampler_names
from modules.chat.presets.preset import Preset
from modules.extensions.host import Extensions
from modules.serving.loaded import Loaded

Form = Mapping[str, str]

# No setting has a dash in its name.
OPENED, NAME, DESCRIPTION = "preset-opened", "preset-name", "preset-description"

# The useful part of a range that is declared far wider. The box beside a slider takes the rest.
SLIDERS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("temperature", "smoothing_factor"), (0, 2)),
    **dict.fromkeys(("presence_penalty", "frequency_penalty"), (-2, 2)),
    **dict.fromkeys(("dynatemp_low", "dynatemp_high", "dynatemp_exponent"), (0, 5)),
    **dict.fromkeys(("top_n_sigma", "dry_multiplier"), (0, 5)),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "no_repeat_ngram_size"), (0, 20)),
    **dict.fromkeys(("repetition_penalty_range", "dry_range"), (0, 8192)),
    **dict.fromkeys(("smoothing_curve", "dry_base"), (1, 4)),
    "top_k": (0, 200),
    "repetition_penalty": (1, 1.5),
    "mirostat_tau": (0, 10),
    "dry_allowed_length": (1, 20),
}
WIDEST_SLIDER = 20
LABELS = {
    "repetition_penalty_range": "Penalty range",
    "no_repeat_ngram_size": "No-repeat n-gram",
    "tfs": "Tail-free",
    "max_tokens": "Longest reply",
    "stop": "Stop at",
}
_EXAMPLES: dict[type, str] = {
    tuple: '"one text", "another\\n"',
    set: "15, 2048",
    dict: "15: -5, 2048: 1.5",
}
_CAPITALS = {"dry", "xtc", "eos", "json"}


@dataclass(frozen=True)
class Control:
    name: str
    setting: Setting
    text: str  # what the control holds
    is_off: bool  # with its extension, or because the loaded model lacks it
    why_not: str = ""  # in the second case

    @property
    def label(self) -> str:
        return label(self.name)

    @property
    def example(self) -> str:
        if self.name == "sampler_priority":
            return ", ".join(ORDER)
        return _EXAMPLES.get(self.setting.kind, "")

    @property
    def mistake(self) -> str:
        try:
            self.value()
        except LoadstoneError as error:
            return str(error)
        return ""

    @property
    def is_changed(self) -> bool:
        return bool(self.mistake) or self.value() != self.setting.default

    @property
    def slider(self) -> tuple[float, float] | None:
        low, high = self.setting.minimum, self.setting.maximum
        if self.name in SLIDERS or low is None or high is None or high - low > WIDEST_SLIDER:
            return SLIDERS.get(self.name)
        return (low, high) if self.setting.kind in (int, float) else None

    def value(self) -> Any:
        """An empty number is the neutral one."""
        if not self.text.strip() and self.setting.kind in (int, float):
            return self.setting.default
        return self.setting.parse(self.label, self.text)


@dataclass(frozen=True)
class Draft:
    """A preset as it is saved, and what the form has made of it."""

    saved: Preset
    name: str
    description: str
    controls: list[Control]

    @property
    def is_unsaved(self) -> bool:
        return (
            (self.name != self.saved.name and not self.saved.is_ours)
            or self.description != _description(self.saved)
            or any(
                each.mistake
                or each.value() != self.saved.values.get(each.name, each.setting.default)
                for each in self.controls
            )
        )

    def without(self, lacking: Form) -> "Draft":
        """Those controls are disabled, each for its reason."""
        controls = [
            replace(each, is_off=True, why_not=lacking[each.name]) if each.name in lacking else each
            for each in self.controls
        ]
        return replace(self, controls=controls)

    def groups(self) -> dict[str, list[Control]]:
        """By heading. The common controls have none."""
        groups: dict[str, list[Control]] = {"": []}
        for each in self.controls:
            groups.setdefault(each.setting.group and label(each.setting.group), []).append(each)
        return groups

    def preset(self) -> Preset:
        """Keys that the form does not show are kept."""
        changed = {each.name: each.value() for each in self.controls if each.is_changed}
        samplers = sampler_names({each.name: each.setting for each in self.controls})
        was_ordered = self.saved.values.get("sampler_priority", ())  # perhaps a lost extension's
        check_sampling(updated(Sampling(), changed), [*sorted(samplers), *was_ordered])
        return replace(self.saved, name=self.name, description=self.description, values=changed)


def draft_of(saved: Preset, form: Form, settings: Mapping[str, Setting], off: Form) -> Draft:
    """What `form` lacks, such as a disabled control, is as it was saved."""

    def control(name: str, setting: Setting) -> Control:
        value = saved.values.get(name, setting.default)
        text = setting.text(value).removesuffix(".0" if setting.kind is float else "")
        return Control(name, setting, form.get(name, text), name in off)

    name = " ".join(form.get(NAME, saved.name).split())
    description = " ".join(form.get(DESCRIPTION, _description(saved)).split())
    return Draft(saved, name, description, [control(*each) for each in settings.items()])


def _description(saved: Preset) -> str:
    """Ours would not be true of a changed copy."""
    return "" if saved.is_ours else saved.description


def settings_that_are_off(extensions: Extensions) -> dict[str, str]:
    """The title of each one's extension."""
    active = extensions.active
    return {
        name: each.title
        for each in extensions.all
        if each not in active
        for name in each.manifest.sampler_settings
    }


def settings_that_are_lacking(loaded: Loaded | None, extensions: Extensions) -> dict[str, str]:
    """Each with the reason."""
    if not loaded:
        return {}
    reason = f"The server of {loaded.model.name} does not support this. The value is kept."
    return dict.fromkeys(all_lacking(loaded, extensions), reason)


def label(name: str) -> str:
    text = " ".join(word.upper() if word in _CAPITALS else word for word in name.split("_"))
    if name.startswith(("top_", "min_p", "typical_p")):
        text = text.replace(" ", "-")
    return LABELS.get(name, text[:1].upper() + text[1:])
