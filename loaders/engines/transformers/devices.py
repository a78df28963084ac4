"""Turns a plan's counts of layers into a device for each part of a model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import accelerate
import torch
import transformers

from loaders.errors import LoadstoneError
from loaders.protocol import Load


def device_map(config: Any, request: Load) -> dict[str, str | int]:
    """The layers go where the plan put them, and all else on the first GPU."""
    if not request.gpu_layers:
        return {"": "cpu"}
    if torch.backends.mps.is_available():
        return {"": "mps"}
    places: list[str | int] = ["cpu"] * request.cpu_layers
    places += [gpu for gpu, count in enumerate(request.gpu_layers) for _ in range(count)]
    if set(places) == {0}:
        return {"": 0}
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    stacks = (
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == len(places)
    )
    stack = max(stacks, key=lambda name: "vision" not in name, default=None)
    if stack is None:
        raise LoadstoneError("Its layers cannot be shared out among devices.", "engine_error")
    return _beside(model, stack) | {f"{stack}.{i}": place for i, place in enumerate(places)}


def _beside(model: Any, path: str) -> dict[str, str | int]:
    """Puts all that is not within the module at `path` on the first GPU."""
    places: dict[str, str | int] = {}
    prefix = ""
    for step in path.split("."):
        own = [*model.named_parameters(recurse=False), *model.named_buffers(recurse=False)]
        places |= {prefix + name: 0 for name, _ in (*model.named_children(), *own) if name != step}
        model, prefix = model.get_submodule(step), f"{prefix}{step}."
    return places


def device_of(path: str, places: Mapping[str, str | int]) -> torch.device:
    place = next(v for k, v in places.items() if not k or f"{path}.".startswith(f"{k}."))
    return torch.device("cuda", place) if isinstance(place, int) else torch.device(place)


@contextmanager
def undispatched(model: Any, places: Mapping[str, str | int]) -> Iterator[None]:
    """Layers kept in RAM are hollow between uses. Within this they are whole."""
    is_shared_out = len(set(places.values())) > 1
    if is_shared_out:
        accelerate.hooks.remove_hook_from_submodules(model)
    yield
    if is_shared_out:
        accelerate.dispatch_model(model, dict(places), skip_keys=model._skip_keys_device_placement)
