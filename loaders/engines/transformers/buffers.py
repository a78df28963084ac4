"""A slot's keys and values, written in place into buffers that grow and shrink in steps."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from loaders.engines.transformers.memory import SPARE_SHARE, STEP


@dataclass(frozen=True)
class Layer:
    """Each is [1, heads, tokens, numbers], as the codec packed it."""

    keys: Tensor
    values: Tensor


class SlotCache:
    """What is written past `length` counts only once that is moved, so a forward can be dropped."""

    def __init__(self, blanks: Sequence[Tensor]) -> None:
        """`blanks` hold no tokens. They tell the type, shape and device of keys, then values."""
        self._buffers = list(blanks)
        self.length = 0

    @property
    def layers(self) -> list[Layer]:
        held = [buffer[:, :, : self.length] for buffer in self._buffers]
        return [Layer(*pair) for pair in zip(held[::2], held[1::2], strict=True)]

    def write(self, layer: int, keys: Tensor, values: Tensor) -> Layer:
        """Puts them after what is held, and returns a view of both together."""
        return Layer(self._write(2 * layer, keys), self._write(2 * layer + 1, values))

    def cut(self, length: int) -> None:
        """Keeps a step to spare, so that taking back a few wrong guesses copies nothing."""
        self.length = min(self.length, length)
        allowed = _capacity(self.length) + STEP if self.length else 0
        for index, buffer in enumerate(self._buffers):
            if buffer.shape[2] > allowed:
                self._resize(index, _capacity(self.length))

    def save(self) -> memoryview:
        """A signature, then the bytes of each buffer's tokens."""
        signature = self._signature(self.length)
        saved = np.empty(len(signature) + self._size(self.length), np.uint8)
        saved[: len(signature)] = np.frombuffer(signature, np.uint8)
        parts = self._parts(saved[len(signature) :], self.length)
        for buffer, part in zip(self._buffers, parts, strict=True):
            torch.from_numpy(part).copy_(buffer[:, :, : self.length].view(torch.uint8))
        return saved.data

    def restore(self, saved: memoryview, length: int) -> bool:
        self.cut(0)
        signature, data = self._signature(length), np.frombuffer(saved, np.uint8)
        head, body = data[: len(signature)], data[len(signature) :]
        if head.tobytes() != signature or len(body) != self._size(length):
            return False
        for index, part in enumerate(self._parts(body, length)):
            self._resize(index, _capacity(length))
            rows = self._buffers[index][:, :, :length].view(torch.uint8)
            rows.copy_(torch.from_numpy(part.copy()))  # torch takes no read-only memory
        self.length = length
        return True

    def _write(self, index: int, rows: Tensor) -> Tensor:
        end = self.length + rows.shape[2]
        if end > self._buffers[index].shape[2]:
            self._resize(index, _capacity(end))
        buffer = self._buffers[index]
        buffer.narrow(2, self.length, rows.shape[2]).copy_(rows)
        return buffer.narrow(2, 0, end)

    def _resize(self, index: int, capacity: int) -> None:
        old = self._buffers[index]
        new = old.new_empty(1, old.shape[1], capacity, old.shape[3])
        new[:, :, : self.length] = old[:, :, : self.length]
        self._buffers[index] = new

    def _signature(self, length: int) -> bytes:
        types = [str(buffer.dtype) for buffer in self._buffers]
        return hashlib.sha256(repr((types, self._byte_shapes(length))).encode()).digest()

    def _byte_shapes(self, length: int) -> list[tuple[int, ...]]:
        return [(1, b.shape[1], length, b.shape[3] * b.element_size()) for b in self._buffers]

    def _size(self, length: int) -> int:
        return sum(map(math.prod, self._byte_shapes(length)))

    def _parts(self, data: NDArray[np.uint8], length: int) -> Iterator[NDArray[np.uint8]]:
        for shape in self._byte_shapes(length):
            part, data = np.split(data, [math.prod(shape)])
            yield part.reshape(shape)


def _capacity(tokens: int) -> int:
    """Whole steps, so each head is aligned alike in any buffer, and kernels give the same bits."""
    return STEP * math.ceil(tokens * (1 + SPARE_SHARE) / STEP)
