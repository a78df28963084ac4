"""A tensor on disk, read only when asked. The safetensors library gives numpy no bfloat16."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged

FLOATS = ("F32", "F16", "BF16")
STORAGE = {
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I16": "<i2",
    "I8": "i1",
    "U8": "u1",
    "BOOL": "u1",
}

Floats = NDArray[np.float32]


def refusal(what: str) -> LoadstoneError:
    message = f"It cannot be repacked as GGUF, because of {what[:400]}."
    return LoadstoneError(message, "repack_refused")


@dataclass(frozen=True)
class StoredTensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * np.dtype(STORAGE[self.dtype]).itemsize

    def rows(self, start: int, stop: int) -> "StoredTensor":
        offset = self.offset + start * (self.size // self.shape[0])
        return replace(self, offset=offset, shape=(stop - start, *self.shape[1:]))

    def read(self) -> NDArray[Any]:
        """The values as stored: bfloat16 comes as its 16 bits."""
        count = math.prod(self.shape)
        values = np.fromfile(self.file, STORAGE[self.dtype], count, offset=self.offset)
        if len(values) < count:
            raise damaged(self.file, "is truncated")
        return values.reshape(self.shape)

    def read_float32(self) -> Floats:
        values = self.read()
        if self.dtype == "BF16":
            return np.asarray(values.astype(np.uint32) << np.uint32(16)).view(np.float32)
        return values.astype(np.float32, copy=False)
