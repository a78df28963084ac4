"""Matches a checkpoint's modules to the model's, which Transformers 5 has renamed and fused."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming

from loaders.engines.checkpoint import Checkpoint
from loaders.errors import LoadstoneError

EXPERT_PARTS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def match_layout(model: Any, checkpoint: Checkpoint) -> dict[str, Any]:
    """Returns the model's modules that are quantised, by name."""
    for rule in get_model_conversion_mapping(model):
        if isinstance(rule, WeightRenaming):
            named = checkpoint.values.items()
            checkpoint.values = {rule.rename_source_key(name)[0]: value for name, value in named}
    stems = {name.rpartition(".")[0] for name in checkpoint.values}
    for name, module in list(model.named_modules()):
        for parts in EXPERT_PARTS:
            if hasattr(module, "gate_up_proj") and f"{name}.0.{parts[0]}" in stems:
                model.set_submodule(name, SeparateExperts(module, parts))
    modules = dict(model.named_modules())
    quantised = sorted({*checkpoint.stems(".W_q"), *checkpoint.stems(".meta")})
    quantised += checkpoint.stems(".packing")  # so that a lost W_q is missed by its name
    for stem in quantised:
        if not hasattr(modules.get(stem), "weight"):
            message = f"Transformers' {model.config.model_type} has no place for the layer {stem}."
            raise LoadstoneError(message, "model_unsupported")
    return {stem: modules[stem] for stem in quantised}


class SeparateExperts(nn.ModuleList):
    """Linear layers for each expert, as HQQ quantised them, in place of one tensor for all."""

    def __init__(self, fused: Any, parts: tuple[str, str, str]) -> None:
        count, width, inner = fused.down_proj.shape
        sizes = dict(zip(parts, [(width, inner), (width, inner), (inner, width)], strict=True))
        empty = {"bias": False, "device": "meta", "dtype": fused.down_proj.dtype}
        super().__init__(
            nn.ModuleDict({part: nn.Linear(*size, **empty) for part, size in sizes.items()})
            for _ in range(count)
        )
        self._activate = fused.act_fn.forward  # as a module, it would count as an expert

    def forward(self, states: Tensor, chosen: Tensor, shares: Tensor) -> Tensor:
        """`chosen` and `shares` are [tokens, experts for each token]."""
        total = torch.zeros_like(states)
        for expert in chosen.unique().tolist():
            gate, up, down = self[expert].children()
            tokens, ranks = torch.where(chosen == expert)
            result = down(self._activate(gate(states[tokens])) * up(states[tokens]))
            total.index_add_(0, tokens, (result * shares[tokens, ranks, None]).to(total.dtype))
        return total
