"""Finds where each of a checkpoint's matrices belongs in the model, and its size there."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from loaders.engines.transformers.checkpoint import Checkpoint, Matrix

# Other subclasses of torch's Linear, such as routers, do more than multiply.
_PLAIN_LAYERS = ("Linear", "FalconLinear", "Conv1D")
_EXPERT_NAMES = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))
_EXPERT = re.compile(r"(.*)\.\d+\.\w+")


@dataclass(frozen=True)
class Mixture:
    """A layer's experts, which the files hold one by one."""

    names: tuple[str, ...]
    matrices: dict[str, Matrix]  # even those that the files lack


@dataclass(frozen=True)
class Survey:
    """All by their paths in the model."""

    linears: dict[str, Matrix]
    mixtures: dict[str, Mixture]
    others: dict[str, Matrix]  # norms, tables and routers, and whatever has no place

    @property
    def matrices(self) -> list[Matrix]:
        experts = (each for mixture in self.mixtures.values() for each in mixture.matrices.values())
        return [*self.linears.values(), *experts, *self.others.values()]


def survey(skeleton: Any, checkpoint: Checkpoint) -> Survey:
    rename = renamer(skeleton)
    rest = {rename(matrix.stem): matrix for matrix in checkpoint.matrices()}
    some_expert = {found[1]: rest[path] for path in rest if (found := _EXPERT.fullmatch(path))}
    linears, mixtures = {}, {}
    for path, module in skeleton.named_modules():
        if type(module).__name__ in _PLAIN_LAYERS and path in rest:
            outputs, inputs = module.weight.shape[:: -1 if is_transposed(module) else 1]
            linears[path] = replace(rest.pop(path), inputs=inputs, outputs=outputs)
        elif path in some_expert and (mixture := _mixture(path, module, rest, some_expert[path])):
            mixtures[path] = mixture
    return Survey(linears, mixtures, rest)


def renamer(model: Any) -> Callable[[str], str]:
    """From a module's name in the files to its path in the model."""
    rules = [r for r in get_model_conversion_mapping(model) if isinstance(r, WeightRenaming)]
    known = {f"{path}.weight": True for path, _ in model.named_modules()}

    def rename(stem: str) -> str:
        name, _ = rename_source_key(f"{stem}.weight", rules, [], model.base_model_prefix, known)
        return name.removesuffix(".weight")

    return rename


def is_transposed(module: Any) -> bool:
    return type(module).__name__ == "Conv1D"


def _are_plain_experts(module: Any) -> bool:
    if not hasattr(module, "has_gate") or not hasattr(module, "down_proj"):
        return False
    return not (module.has_bias or module.is_transposed or module.has_post_expert_norm)


def _mixture(path: str, stacked: Any, rest: dict[str, Matrix], sample: Matrix) -> Mixture | None:
    if not _are_plain_experts(stacked):
        return None
    prefix, _, name = sample.stem.rsplit(".", 2)
    names: tuple[str, ...] = next((each for each in _EXPERT_NAMES if name in each), ())
    names = names if stacked.has_gate else names[1:]
    count, width, inner = stacked.down_proj.shape
    matrices = {}
    for index in range(count):
        for name in names:
            absent = Matrix(sample.checkpoint, f"{prefix}.{index}.{name}", {})
            inputs, outputs = (inner, width) if name == names[-1] else (width, inner)
            matrix = rest.pop(place := f"{path}.{index}.{name}", absent)
            matrices[place] = replace(matrix, inputs=inputs, outputs=outputs)
    return Mixture(names, matrices) if names else None
