"""What every format gives: a layer's weights as [outputs, inputs], a slab of rows at a time.

Opening a matrix checks its tensors' shapes. Its weights are read only while it is iterated.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaders.repack.stored import Floats, StoredTensor

Codes = NDArray[np.uint8]


class Matrix(ABC):
    def __init__(self, module: str, outputs: int, inputs: int) -> None:
        self.module, self.outputs, self.inputs = module, outputs, inputs

    @abstractmethod
    def values(self, step: int) -> Iterator[Floats]:
        """`step` rows at a time. It is a multiple of 32."""

    def spans(self, step: int) -> list[slice]:
        starts = range(0, self.outputs, step)
        return [slice(start, min(start + step, self.outputs)) for start in starts]


class Plain(Matrix):
    def __init__(self, module: str, tensor: StoredTensor) -> None:
        super().__init__(module, *tensor.shape)
        self.tensor = tensor

    def slabs(self, step: int) -> list[StoredTensor]:
        return [self.tensor.rows(span.start, span.stop) for span in self.spans(step)]

    def values(self, step: int) -> Iterator[Floats]:
        return map(StoredTensor.read_float32, self.slabs(step))


def unpack(words: NDArray[Any], bits: int) -> Codes:
    """Reads each row as one little-endian stream of fields, as GPTQ, AWQ and EXL2 write it."""
    stream = np.ascontiguousarray(words).view(np.uint8)
    if bits == 8:
        return stream
    stream = stream.reshape(len(words), -1, bits)  # this many bytes hold eight fields
    fields = np.empty((*stream.shape[:2], 8), np.uint8)
    for place in range(8):
        byte, shift = divmod(place * bits, 8)
        field = stream[..., byte] >> np.uint8(shift)
        if shift + bits > 8:
            field |= stream[..., byte + 1] << np.uint8(8 - shift)
        fields[..., place] = field
    fields &= np.uint8(2**bits - 1)
    return fields.reshape(len(words), -1)
