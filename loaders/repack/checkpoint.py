"""Reads safetensors one tensor at a time. The library's numpy reader has no bfloat16."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, read_tensor_table, weight_files

STORAGE: dict[str, np.dtype[Any]] = {
    "F32": np.dtype("<f4"),
    "F16": np.dtype("<f2"),
    "BF16": np.dtype("<u2"),
}


def refusal(what: str) -> LoadstoneError:
    return LoadstoneError(f"It cannot be repacked as GGUF, because of {what}.", "repack_refused")


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        """The values as stored: bfloat16 comes as its 16 bits."""
        count = math.prod(self.shape)
        values = np.fromfile(self.file, STORAGE[self.dtype], count, offset=self.offset)
        if len(values) < count:
            raise damaged(self.file, "is truncated")
        return values.reshape(self.shape)

    def read_float32(self) -> NDArray[np.float32]:
        values = self.read()
        if self.dtype == "BF16":
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32)


def read_checkpoint(folder: Path) -> dict[str, StoredTensor]:
    tensors = {}
    for file in weight_files(folder):
        table, start = read_tensor_table(file)
        for name, entry in table.items():
            offset = start + entry["data_offsets"][0]
            tensors[name] = StoredTensor(file, offset, entry["dtype"], tuple(entry["shape"]))
    return tensors
