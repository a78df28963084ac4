"""EXL2: the inputs are sorted by importance, and each group of them has its own number of bits."""

import math
from collections.abc import Iterator

import numpy as np

from loaders.model_folder import damaged
from loaders.repack.checkpoint import Checkpoint
from loaders.repack.formats.matrix import Matrix, unpack
from loaders.repack.stored import Floats

WIDTHS = (8, 6, 5, 4, 3, 2)


class Exl2(Matrix):
    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(module, outputs, inputs)
        take, padded = checkpoint.take, 32 * math.ceil(outputs / 32)
        self._packed = take(f"{module}.q_weight", (None, padded), ("I32",))
        self._largest = take(f"{module}.q_scale_max", (None,))
        (groups,) = self._largest.shape
        self._scales = take(f"{module}.q_scale", (groups, padded // 8), ("I32",))
        self._places = take(f"{module}.q_invperm", (inputs,), ("I32", "I16"))
        if f"{module}.q_perm" in checkpoint:
            checkpoint.leave_out(f"{module}.q_perm")  # the inverse of q_invperm

        table = take(f"{module}.q_groups", (2 * groups,), ("I16",)).read().view(np.uint16)
        self._bits, starts = table.astype(int).reshape(-1, 2).T
        self._words = np.diff(starts, append=self._packed.shape[0])
        is_sound = starts[0] == 0 and np.isin(self._bits, WIDTHS).all() and self._words.min() > 0
        self._sizes, rests = np.divmod(32 * self._words, np.maximum(self._bits, 1))
        if not is_sound or rests.any() or self._sizes.sum() != inputs:
            raise checkpoint.misshapen(f"{module}.q_groups")

    def values(self, step: int) -> Iterator[Floats]:
        places = self._places.read()
        if not np.array_equal(np.sort(places), np.arange(self.inputs)):
            raise damaged(self._places.file, f"has a {self.module}.q_invperm that is no ordering")
        packed, levels = self._packed.read(), unpack(self._scales.read(), 4).T
        largest = self._largest.read_float32()
        middles = np.repeat(2 ** (self._bits - 1), self._sizes).astype(np.float32)
        # Neighbouring groups with the same bits are unpacked together.
        firsts = np.flatnonzero(np.diff(self._bits, prepend=0))
        borders = (np.cumsum(self._words) - self._words)[firsts[1:]]
        for span in self.spans(step):
            runs = zip(np.split(packed[:, span], borders), self._bits[firsts], strict=True)
            codes = np.hstack([unpack(words.T, int(bits)) for words, bits in runs])
            scales = (levels[span].astype(np.float32) + 1) ** 2 * largest / 256
            yield ((codes - middles) * np.repeat(scales, self._sizes, axis=1)).take(places, axis=1)
