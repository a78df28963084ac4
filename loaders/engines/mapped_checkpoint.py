"""Fills an empty torch model from a folder, for libraries whose own loading cannot be trusted.

They skip what is missing, and leave it random. Here every tensor is found or refused by name.
"""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from loaders.engines.torch_pickles import read_pickled_weights
from loaders.engines.transformers.checkpoint import check_leftovers, unsupported
from loaders.engines.transformers.devices import device_of
from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, weight_files
from loaders.runtime.engine import Report

Places = Mapping[str, str | int]  # a device for each module, as Accelerate takes them


class MappedCheckpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.values: dict[str, Any] = {}  # tensors still on disk, and a pickle's plain values
        for path in weight_files(folder):
            is_safe = path.suffix == ".safetensors"
            values = safetensors.torch.load_file(path) if is_safe else read_pickled_weights(path)
            if twice := values.keys() & self.values.keys():
                problem = f"{folder} has {min(twice)} in two files, so it holds two models."
                raise unsupported(f"{problem} Move {path.name} away.")
            self.values |= values

    def stems(self, ending: str) -> list[str]:
        """The modules that have a tensor of this name."""
        return [name.removesuffix(ending) for name in self.values if name.endswith(ending)]

    def value(self, name: str) -> Any:
        if self.values.get(name) is None:
            raise damaged(self.folder, f"lacks the tensor {name}")
        return self.values[name]

    def tensor(self, name: str, shape: Sequence[int]) -> Tensor:
        found = self.value(name)
        if not isinstance(found, Tensor) or found.shape != tuple(shape):
            raise self.misshapen(name)
        return found

    def misshapen(self, name: str) -> LoadstoneError:
        return damaged(self.folder, f"has the wrong shape for {name}")

    def fill(self, model: Any, places: Places, report: Report, skip: Collection[str] = ()) -> None:
        """Gives each tensor its place and the model's type. `skip` names modules to leave empty."""
        empties = {k: v for k, v in model.state_dict().items() if k.rpartition(".")[0] not in skip}
        twins = self._tied_tables(model, empties)
        filled: dict[str, Tensor] = {}
        for name, empty in empties.items():
            if name not in twins:
                report("Loading weights", len(filled) / len(empties))
                found = self.tensor(name, empty.shape)
                if found.is_floating_point() != empty.is_floating_point():
                    raise damaged(self.folder, f"has the wrong type for {name}")
                filled[name] = found.to(device_of(name, places), empty.dtype)
        unused = (k for k in self.values if k not in empties and k.rpartition(".")[0] not in skip)
        check_leftovers(self.folder, model, {name: self.values[name] for name in unused})
        filled |= {name: filled[source] for name, source in twins.items()}
        model.load_state_dict(filled, strict=False, assign=True)

    def _tied_tables(self, model: Any, empties: Collection[str]) -> dict[str, str]:
        """The table that is to share the other's weights. A file may hold either one, or both."""
        names = {module: f"{name}.weight" for name, module in model.named_modules()}
        embedding = names[model.get_input_embeddings()]
        output = names.get(model.get_output_embeddings(), "")
        if not getattr(model.config, "tie_word_embeddings", False) or output not in empties:
            return {}
        if output not in self.values:
            return {output: embedding}
        if embedding not in self.values:
            return {embedding: output}
        return {output: embedding} if self.values[output].equal(self.values[embedding]) else {}
