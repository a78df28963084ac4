"""A folder's tensors by name. It notes which were taken, so that none is left out unnoticed."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import (
    check_group_indices,
    damaged,
    quantisation_settings,
    weight_files,
)
from loaders.repack.pickles import read_pickle
from loaders.repack.stored import FLOATS, STORAGE, StoredTensor, refusal
from loaders.weight_headers import read_tensor_table

# The vision half of a model, and rotary frequencies, which follow from the config.
_NOT_NEEDED = re.compile(r"^(model\.)?(vision_tower|multi_modal_projector)\.|rotary_emb\.inv_freq$")
_TEXT_HALF = re.compile(r"^language_model\.|(?<=^model\.)language_model\.")
_FAMILIAR = re.compile(r"(model\.(embed_tokens|norm|layers\.\d+)|lm_head)\.")


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.quantisation = quantisation_settings(folder)
        self._tensors: dict[str, StoredTensor] = {}
        self._values: dict[str, Any] = {}  # what a pickle holds besides tensors
        for file in weight_files(folder):
            for name, entry in _entries(file):
                if not _NOT_NEEDED.search(name):
                    self._add(_TEXT_HALF.sub("", name), entry)
        if not self._tensors:
            raise refusal("a folder with no weights under a name that it knows")
        check_group_indices(folder, self._tensors)
        self._untaken = dict.fromkeys(self._tensors)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors or name in self._values

    def take(
        self, name: str, shape: Sequence[int | None] | None = None, dtypes: Sequence[str] = FLOATS
    ) -> StoredTensor:
        """None stands for any size, or for any shape."""
        if name not in self._tensors:
            raise damaged(self.folder, f"lacks the tensor {name}")
        tensor = self._tensors[name]
        if tensor.dtype not in dtypes:
            raise refusal(f"the {tensor.dtype} tensor {name}")
        if not all(tensor.shape) or (shape is not None and not _matches(tensor.shape, shape)):
            raise self.misshapen(name)
        self._untaken.pop(name, None)
        return tensor

    def value(self, name: str) -> Any:
        """A setting that is kept among the tensors, or None."""
        if name in self._tensors:
            return self.take(name, dtypes=tuple(STORAGE)).read().tolist()
        return self._values.get(name)

    def leave_out(self, module: str) -> None:
        """Marks a tensor, or all of a module's, as known and not needed."""
        within = () if module in self._tensors else self._untaken
        for name in [module, *(name for name in within if name.startswith(f"{module}."))]:
            self._untaken.pop(name, None)

    def misshapen(self, name: str) -> LoadstoneError:
        return damaged(self.folder, f"has the wrong shape for {name}")

    def check_all_taken(self) -> None:
        if self._untaken:
            raise refusal(f"the unknown tensor {next(iter(self._untaken))}")

    def _add(self, name: str, entry: Any) -> None:
        if not isinstance(entry, StoredTensor):
            self._values[name] = entry
        elif not _FAMILIAR.match(name):  # said now, or the familiar names would count as missing
            raise refusal(f"the unknown tensor {name}")
        elif entry.dtype not in STORAGE:
            raise refusal(f"the {entry.dtype} tensor {name}")
        elif other := self._tensors.get(name):
            raise refusal(f"a second {name}: {other.file.name} and {entry.file.name} both have one")
        else:
            self._tensors[name] = entry


def _entries(file: Path) -> Iterator[tuple[str, Any]]:
    if file.suffix != ".safetensors":
        yield from read_pickle(file)
        return
    table, start = read_tensor_table(file)
    for name, entry in table.items():
        offset = start + entry["data_offsets"][0]
        yield name, StoredTensor(file, offset, entry["dtype"], tuple(entry["shape"]))


def _matches(shape: Sequence[int], wanted: Sequence[int | None]) -> bool:
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(size in (None, found) for found, size in pairs)
