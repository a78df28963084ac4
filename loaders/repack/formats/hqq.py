"""HQQ: the weights are regrouped as a grid, and a row or column of it shares a scale and a zero.

The zero is a fraction, so no GGUF block holds it. Older files quantise the scales and zeros too,
in the same way.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from loaders.repack.checkpoint import Checkpoint
from loaders.repack.formats.matrix import Matrix
from loaders.repack.stored import STORAGE, Floats, StoredTensor, refusal

# A packing's word, the bits of a field, and the fields in a word.
PACKINGS = {
    "8bit_u8": ("u1", 8, 1),
    "4bit_u8": ("u1", 4, 2),
    "3bit_32": ("<u4", 3, 10),
    "2bit_u8": ("u1", 2, 4),
    "1bit_u8": ("u1", 1, 8),
}
_ANY = tuple(STORAGE)
_OF_NO_EFFECT = """
    nbits unpack_view_dtype view_as_float compute_dtype offload_meta encoded_state_dict
    stores_quant_config channel_wise optimize round_zero
""".split()


class Hqq(Matrix):
    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(module, outputs, inputs)
        settings = f"{module}.meta" if f"{module}.meta.shape" in checkpoint else module
        name = f"{module}.W_q"
        self._grid = _Grid(checkpoint, name, checkpoint.take(name, dtypes=_ANY), settings)
        if self._grid.original_shape != (outputs, inputs):
            raise checkpoint.misshapen(name)

    def values(self, step: int) -> Iterator[Floats]:
        ranges = [(span.start * self.inputs, span.stop * self.inputs) for span in self.spans(step)]
        return (values.reshape(-1, self.inputs) for values in self._grid.read(ranges))


class _Grid:
    def __init__(
        self, checkpoint: Checkpoint, name: str, packed: StoredTensor, settings: str
    ) -> None:
        self._checkpoint, self._packed, self._settings = checkpoint, packed, settings
        for key in _OF_NO_EFFECT:
            checkpoint.value(f"{settings}.{key}")
        shape, group, axis, packing = (
            checkpoint.value(f"{settings}.{key}")
            for key in ("shape", "group_size", "axis", "packing")
        )
        if shape is None:
            checkpoint.take(f"{settings}.shape")
        packing = bytes(packing).decode() if isinstance(packing, list) else packing
        if packing not in PACKINGS:
            raise refusal(f"the HQQ packing {packing} of {name}")
        self._word, self._bits, self._fields = PACKINGS[packing]
        self.original_shape = self._shape = tuple(shape)
        self._scale, self._zero = self._factor("scale"), self._factor("zero")
        count = math.prod(shape)
        if group and math.prod(self._scale.original_shape) > 1:
            self._shape = (count // group, group) if axis == 1 else (group, count // group)
        rows, columns = self._shape
        words = math.ceil(rows / self._fields) * columns
        if rows * columns != count or packed.size != words * np.dtype(self._word).itemsize:
            raise checkpoint.misshapen(name)
        for key, factor in (("scale", self._scale), ("zero", self._zero)):
            if factor.original_shape not in ((), (rows, 1) if axis == 1 else (1, columns)):
                raise checkpoint.misshapen(f"{settings}.{key}")

    def read(self, ranges: list[tuple[int, int]]) -> Iterator[Floats]:
        """The values between each pair of places, counted along the rows."""
        columns = self._shape[1]
        words = self._packed.read().view(self._word).reshape(-1, columns)
        scale, zero = (np.broadcast_to(f.whole(), self._shape) for f in (self._scale, self._zero))
        for start, stop in ranges:
            first, skipped = divmod(start, columns)
            rows = slice(first, math.ceil(stop / columns))
            # The rows were cut into equal parts and overlaid, the first in the highest bits.
            parts, places = np.divmod(np.arange(rows.start, rows.stop), len(words))
            shifts = (self._bits * (self._fields - 1 - parts)).astype(words.dtype)
            codes = (words[places] >> shifts[:, None]) & words.dtype.type(2**self._bits - 1)
            values = (codes.astype(np.float32) - zero[rows]) * scale[rows]
            yield values.ravel()[skipped : skipped + stop - start]

    def whole(self) -> Floats:
        (values,) = self.read([(0, math.prod(self._shape))])
        return values.reshape(self.original_shape)

    def _factor(self, key: str) -> "_Grid | _Unquantised":
        checkpoint, settings = self._checkpoint, self._settings
        is_quantised = checkpoint.value(f"{settings}.quant_{key}")
        name = f"{settings}.{key}_q" if is_quantised else f"{settings}.{key}"
        if f"{settings}.zero_scale" in checkpoint:  # the two are stacked, for offloading
            both, place = checkpoint.take(f"{settings}.zero_scale", dtypes=_ANY), key == "scale"
            tensor = replace(both.rows(place, place + 1), shape=both.shape[1:])
        else:
            tensor = checkpoint.take(name, dtypes=_ANY)
        if is_quantised:
            return _Grid(checkpoint, name, tensor, f"{settings}.meta_{key}")
        return _Unquantised(tensor)


class _Unquantised:
    def __init__(self, tensor: StoredTensor) -> None:
        self.original_shape, self.whole = tensor.shape, tensor.read_float32
