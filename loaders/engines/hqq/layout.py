"""Matches a checkpoint's modules to the model's, which Transformers 5 has renamed and fused."""

import functools
from typing import Any

from torch import nn

from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.transformers.checkpoint import unsupported
from loaders.engines.transformers.layers import SeparateExperts
from loaders.engines.transformers.survey import renamer

EXPERT_PARTS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def match_layout(model: Any, checkpoint: MappedCheckpoint) -> dict[str, Any]:
    """Returns the model's modules that are quantised, by name."""
    rename = functools.cache(renamer(model))
    named = ((*name.rpartition("."), value) for name, value in checkpoint.values.items())
    checkpoint.values = {rename(stem) + dot + part: value for stem, dot, part, value in named}
    stems = {name.rpartition(".")[0] for name in checkpoint.values}
    for name, module in list(model.named_modules()):
        for parts in EXPERT_PARTS:
            if hasattr(module, "gate_up_proj") and f"{name}.0.{parts[0]}" in stems:
                model.set_submodule(name, _separated(module, parts))
    modules = dict(model.named_modules())
    # Any of these will do, so that a lost W_q is missed by its own name.
    quantised = [stem for part in (".W_q", ".meta", ".packing") for stem in checkpoint.stems(part)]
    for stem in quantised:
        if not hasattr(modules.get(stem), "weight"):
            kind = model.config.model_type
            raise unsupported(f"The {kind} architecture has no place for the layer {stem}.")
    return {stem: modules[stem] for stem in quantised}


def _separated(stacked: Any, parts: tuple[str, str, str]) -> SeparateExperts:
    """With an empty linear layer for each projection."""
    experts, (count, width, inner) = SeparateExperts(stacked, parts), stacked.down_proj.shape
    for index in range(count):
        for part, sizes in zip(
            parts, [(width, inner), (width, inner), (inner, width)], strict=True
        ):
            layer = nn.Linear(*sizes, bias=False, device="meta", dtype=stacked.down_proj.dtype)
            experts.set_submodule(f"{index}.{part}", layer)
    return experts
