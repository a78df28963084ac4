"""Holds a request to what its model's backend can do, so that nothing is dropped in silence.

What the asker set is refused. What a preset, a character or an extension set gives a warning.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Generate, WorkerExtension
from loaders.sampling import Sampling
from loaders.settings import Setting, declared, listed
from modules.extensions.host import Extensions
from modules.serving.loaded import Loaded

_EFFORTS = ("off", "minimal", "low", "medium", "high", "xhigh", "max")
_FOR_PEOPLE = {"prefill": "a reply that is already begun", "role": "a turn written for the user"}


def all_lacking(loaded: Loaded, extensions: Extensions) -> tuple[str, ...]:
    """`Capabilities.lacks`, with the settings of the extensions' samplers that it lacks too."""
    lacks, own = loaded.backend.capabilities.lacks, loaded.backend.capabilities.own_samplers
    if "samplers" not in lacks:  # the hook through which those work
        return lacks
    return (*lacks, *(name for name in extensions.sampler_settings if name not in own))


def within_means(
    request: Generate, loaded: Loaded, extensions: Extensions, stated: Mapping[str, str]
) -> tuple[Generate, list[str]]:
    """With warnings. `stated` has the asker's own word for each setting or field that it set."""
    if not (lacks := all_lacking(loaded, extensions)):
        return request, []
    settings, blank = declared(Sampling) | extensions.sampler_settings, vars(Generate(()))
    values = vars(request.sampling) | request.sampling.extra
    samplers = [n for n in lacks if n in settings and _is_set(settings[n], values.get(n))]
    fields = {n: blank[n] for n in lacks if n in blank and getattr(request, n) != blank[n]}
    cause = f"The server of {loaded.model.name} does not support"
    if refused := [stated[name] for name in (*samplers, *fields) if name in stated]:
        message = f"{cause} {_named(refused)}. Do without, or choose a model on a local loader."
        raise LoadstoneError(message, "unsupported_parameter", refused[0])
    hooked = (each for each in request.extensions if _hooks(each, extensions) & set(lacks))
    unused = [*samplers, *fields, *(f"the extension {each.name}" for each in hooked)]
    warnings = [f"{cause} {_named(unused)}, so that had no effect."] if unused else []
    return replace(request, **fields), warnings


def nearest_thinking(
    wanted: str | None, loaded: Loaded, param: str, *, insists: bool
) -> tuple[str | None, list[str]]:
    """The model's choice that is most like on, off or a level, with a warning if it is another."""
    choices, name = loaded.backend.capabilities.thinking, loaded.model.name
    if wanted is None or wanted in choices:
        return wanted, []
    if not choices:
        if wanted == "off":  # there is nothing to turn off
            return None, []
        problem = f"The template of {name} has no choice of reasoning, so {param}"
        if insists:
            message = f"{problem} cannot be set. Leave it out."
            raise LoadstoneError(message, "unsupported_parameter", param)
        return None, [f"{problem} had no effect."]
    place = _EFFORTS.index("medium" if wanted == "on" else wanted)
    levels = [each for each in _EFFORTS[1:] if each in choices]
    nearest = min(levels, key=lambda level: abs(_EFFORTS.index(level) - place), default="on")
    warning = f"For {param}, {name} has only {listed(choices)}. It was set to {nearest}."
    return nearest, [] if wanted == "on" else [warning]


def _is_set(setting: Setting, value: Any) -> bool:
    """Where a setting may be as low as -1, that turns it off."""
    return value not in (None, setting.default) and not value == setting.minimum == -1


def _hooks(worker: WorkerExtension, extensions: Extensions) -> set[str]:
    """The app never imports a worker.py, so its functions' names are read from its text."""
    try:
        source = Path(worker.folder, "worker.py").read_text("utf-8", "replace")
    except OSError:
        return set()
    names = set(re.findall(r"\bdef (\w+)", source)) - {"cache_codec"}  # that is for a load
    # Samplers that it declares are judged by their settings.
    return names - {"samplers"} if extensions.named(worker.name).manifest.samplers else names


def _named(names: list[str]) -> str:
    return listed([_FOR_PEOPLE.get(name, name) for name in dict.fromkeys(names)])
