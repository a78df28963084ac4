"""A folder's tensors, each read when it is wanted, and refused by name if it is wrong."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from loaders.engines.torch_pickles import read_pickled_weights
from loaders.errors import LoadstoneError
from loaders.model_folder import check_group_indices, damaged, quantisation_settings, weight_files
from loaders.weight_headers import read_tensor_table

_LAYER = re.compile(r"(.*?)\.\d+(?=\.)")


class Checkpoint:
    """`tensors` is what is left for Transformers to load. Each gives its values to `[...]`."""

    def __init__(self, folder: Path, open_files: ExitStack) -> None:
        self.folder = folder
        self.tensors: dict[str, Any] = {}
        for path in weight_files(folder):
            self.tensors |= unread_tensors(path, open_files)
        check_group_indices(folder, self.tensors)
        self.settings = quantisation_settings(folder)

    def matrices(self) -> list["Matrix"]:
        """The tensors, grouped by the module that they belong to."""
        groups: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, tensor in sorted(self.tensors.items()):
            # bitsandbytes hangs its own tensors below the weight: weight.absmax.
            cut = name.rfind(".weight." if ".weight." in name else ".")
            groups[name[: max(cut, 0)]][name[cut + 1 :]] = tensor
        return [Matrix(self, stem, parts) for stem, parts in groups.items()]


@dataclass(frozen=True)
class Matrix:
    """One module's tensors. Its sizes are the model's, once its place there is known."""

    checkpoint: Checkpoint
    stem: str  # as in the files
    parts: dict[str, Any]
    inputs: int = 0
    outputs: int = 0

    def shape(self, part: str) -> tuple[int, ...] | None:
        if (tensor := self.parts.get(part)) is None:
            return None
        return tuple(tensor.get_shape() if hasattr(tensor, "get_shape") else tensor.shape)

    def check(self, part: str, shape: Sequence[int] | None = None) -> None:
        if part not in self.parts:
            raise damaged(self.checkpoint.folder, f"lacks the tensor {self.stem}.{part}")
        if shape is not None and self.shape(part) != tuple(shape):
            raise self.wrong(part)

    def read(self, part: str, shape: Sequence[int] | None = None) -> Tensor:
        self.check(part, shape)
        values: Tensor = self.parts[part][...]
        return values

    def wrong(self, part: str, what: str = "shape") -> LoadstoneError:
        return damaged(self.checkpoint.folder, f"has the wrong {what} for {self.stem}.{part}")

    def withhold(self) -> None:
        """Keeps all but its bias from Transformers."""
        for part in self.parts.keys() - {"bias"}:
            del self.checkpoint.tensors[f"{self.stem}.{part}"]

    @property
    def weight_type(self) -> str:
        """As safetensors names it, or near: F16, F8_E4M3, I8. Empty if it has no weight."""
        weight = self.parts.get("weight")
        if isinstance(weight, Tensor):
            return f"{'F' if weight.is_floating_point() else 'I'}{8 * weight.element_size()}"
        return "" if weight is None else str(weight.get_dtype())


def unread_tensors(path: Path, open_files: ExitStack) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        read_tensor_table(path)  # says so if it is damaged
        # Mapped, all of a file would be held beside the converted weights.
        file: Any = safetensors.safe_open(path, "pt", backend="pread")
        open_files.enter_context(file)
        return {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    held = read_pickled_weights(path)
    return {name: values for name, values in held.items() if isinstance(values, Tensor)}


def check_leftovers(folder: Path, model: Any, leftovers: Mapping[str, Any]) -> None:
    """Refuses to leave out a layer or a bias. Vision towers and old buffers may go."""
    modules, settings = dict(model.named_modules()), model.config.to_dict()
    has_draft_layers = any(v for k, v in settings.items() if "nextn" in k or "mtp" in k)
    for name, values in sorted(leftovers.items()):
        stem, _, part = name.rpartition(".")
        is_bias = part == "bias" and isinstance(modules.get(stem), torch.nn.Linear)
        layer = _LAYER.match(name)
        is_layer = layer and layer[1] in modules and layer[0] not in modules
        if (is_layer and not has_draft_layers) or (
            is_bias and values is not None and values[...].any()
        ):
            raise damaged(folder, f"has the tensor {name}, which its config.json has no place for")


def unsupported(message: str) -> LoadstoneError:
    return LoadstoneError(message, "model_unsupported")
