"""AQLM: each small tile of weights is a sum of entries, one from each codebook."""

from collections.abc import Iterator

import numpy as np

from loaders.repack.checkpoint import Checkpoint
from loaders.repack.formats.matrix import Matrix
from loaders.repack.stored import Floats


class Aqlm(Matrix):
    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(module, outputs, inputs)
        self._books = checkpoint.take(f"{module}.codebooks", (None,) * 4)
        books, entries, height, width = self._books.shape
        if outputs % height or inputs % width or entries.bit_count() != 1:
            raise checkpoint.misshapen(f"{module}.codebooks")
        tiles = (outputs // height, inputs // width, books)
        self._codes = checkpoint.take(f"{module}.codes", tiles, ("I8", "I16", "I32"))
        self._scales = checkpoint.take(f"{module}.scales", (outputs // height, 1, 1, 1))

    def values(self, step: int) -> Iterator[Floats]:
        books, scales = self._books.read_float32(), self._scales.read_float32()
        _, entries, height, _ = books.shape
        for span in self.spans(step):
            first, skipped = divmod(span.start, height)
            end = -(-span.stop // height)
            codes = self._codes.rows(first, end).read().astype(np.int32) % entries  # stored signed
            tiles = books[0].take(codes[..., 0], axis=0)
            for number in range(1, len(books)):
                tiles += books[number].take(codes[..., number], axis=0)
            rows = (tiles * scales[first:end]).swapaxes(1, 2).reshape(-1, self.inputs)
            yield rows[skipped : skipped + span.stop - span.start]
