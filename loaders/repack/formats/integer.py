"""GPTQ and AWQ. In both, a weight is its group's scale times (its code - the group's zero)."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from loaders.model_folder import damaged, says_act_order
from loaders.repack.blocks import BLOCK
from loaders.repack.checkpoint import Checkpoint
from loaders.repack.formats.matrix import Codes, Matrix, unpack
from loaders.repack.stored import Floats, refusal

WORDS = ("I32",)
AWQ_ORDER = [0, 4, 1, 5, 2, 6, 3, 7]  # which field of a word holds each of its eight columns


class Integer(Matrix):
    bits: int

    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(module, outputs, inputs)
        self._checkpoint = checkpoint
        self._scales = checkpoint.take(f"{module}.scales", (None, outputs))
        self._groups = self._scales.shape[0]

    @abstractmethod
    def _codes(self, step: int) -> Iterator[Codes]: ...

    @abstractmethod
    def _zeros(self) -> Codes:
        """[groups, outputs]"""

    def values(self, step: int) -> Iterator[Floats]:
        for steps, scales in self._steps(step, self._group_of_input()):
            yield steps * scales

    def blocks(self, step: int) -> Iterator[tuple[NDArray[np.int16], Floats]]:
        """Whole numbers, and a scale for each block of them. Only if `has_whole_blocks`."""
        return self._steps(step, self._group_of_input()[::BLOCK])

    @cached_property
    def has_whole_blocks(self) -> bool:
        if self.inputs % BLOCK:
            return False
        groups = self._group_of_input().reshape(-1, BLOCK)
        return bool((groups == groups[:, :1]).all())

    def has_float16_scales(self) -> bool:
        if self._scales.dtype == "F16":
            return True
        scales = self._scales.read_float32()
        with np.errstate(over="ignore"):
            return np.array_equal(scales.astype(np.float16), scales)

    def step_range(self) -> tuple[int, int]:
        """The least and the most that a code minus its zero can be."""
        zeros = self._zeros()
        return -int(zeros.max()), 2**self.bits - 1 - int(zeros.min())

    def _steps(self, step: int, groups: NDArray[Any]) -> Iterator[tuple[NDArray[np.int16], Floats]]:
        """`groups` has the group of each input, or of each equal run of inputs."""
        zeros, scales = self._zeros().T, self._scales.read_float32().T
        for span, codes in zip(self.spans(step), self._codes(step), strict=True):
            steps = codes.astype(np.int16, order="C")
            runs = steps.reshape(len(steps), len(groups), -1)
            runs -= zeros[span].take(groups, axis=1)[..., None]
            yield steps, scales[span].take(groups, axis=1)

    def _group_of_input(self) -> NDArray[Any]:
        """The last group may be short, and then only the settings can tell the size."""
        settings = self._checkpoint.quantisation
        stated = settings.get("group_size") or settings.get("q_group_size")
        even, rest = divmod(self.inputs, self._groups)
        for size in (stated, None if rest else even):
            if isinstance(size, int) and size > 0 and math.ceil(self.inputs / size) == self._groups:
                return np.arange(self._groups).repeat(min(size, self.inputs))[: self.inputs]
        raise self._checkpoint.misshapen(f"{self.module}.scales")


class Gptq(Integer):
    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(checkpoint, module, outputs, inputs)
        self._packed = checkpoint.take(f"{module}.qweight", (None, outputs), WORDS)
        self.bits, rest = divmod(32 * self._packed.shape[0], inputs)
        if rest or self.bits not in (2, 3, 4, 8):
            raise checkpoint.misshapen(f"{module}.qweight")
        zeros_shape = (self._groups, math.ceil(outputs * self.bits / 32))
        self._packed_zeros = checkpoint.take(f"{module}.qzeros", (None, None), WORDS)
        if (found := self._packed_zeros.shape) != zeros_shape:  # either of the two may be wrong
            other = "scales" if found[0] != self._groups else "qweight"
            raise checkpoint.misshapen(f"{module}.qzeros or {module}.{other}")
        self._order = None
        if f"{module}.g_idx" in checkpoint:
            self._order = checkpoint.take(f"{module}.g_idx", (inputs,), ("I32", "I64"))

    def _codes(self, step: int) -> Iterator[Codes]:
        packed = self._packed.read()
        return (unpack(packed[:, span].T, self.bits) for span in self.spans(step))

    def _zeros(self) -> Codes:
        """Version 1 stores each zero less one, so 0 underflows. Its writers differ in how."""
        settings, words = self._checkpoint.quantisation, self._packed_zeros.read().view(np.uint32)
        mask, stated = np.uint8(2**self.bits - 1), _gptq_version(settings)
        stored = unpack(words, self.bits)[:, : self.outputs]
        # Only version 2 stores the middle code throughout, so its settings may be lost.
        if stated == "gptq_v2" or (not stated and (stored == 2 ** (self.bits - 1)).all()):
            return stored
        if "gptqmodel" in str(settings.get("meta")).lower() and self.bits != 3:
            ones = np.uint32(0xFFFFFFFF // int(mask))  # it borrows from the next field
            return unpack(words + ones, self.bits)[:, : self.outputs]
        return (stored + np.uint8(1)) & mask

    def _group_of_input(self) -> NDArray[Any]:
        if self._order is None or not (groups := self._order.read()).any():
            if self._groups > 1 and says_act_order(folder := self._checkpoint.folder):
                raise damaged(folder, f"has act-order, but only zeros in {self.module}.g_idx")
            return super()._group_of_input()  # some old writers left g_idx all zero
        if groups.min() < 0 or groups.max() >= self._groups:
            raise damaged(self._order.file, f"names groups that {self.module}.g_idx cannot have")
        return groups


class Awq(Integer):
    bits = 4

    def __init__(self, checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> None:
        super().__init__(checkpoint, module, outputs, inputs)
        self._packed = checkpoint.take(f"{module}.qweight", (inputs, outputs // 8), WORDS)
        self._packed_zeros = checkpoint.take(
            f"{module}.qzeros", (self._groups, outputs // 8), WORDS
        )

    def _codes(self, step: int) -> Iterator[Codes]:
        packed = self._packed.read()
        for span in self.spans(step):
            yield _unpack_awq(packed[:, span.start // 8 : span.stop // 8]).T

    def _zeros(self) -> Codes:
        return _unpack_awq(self._packed_zeros.read())


def open_integer(checkpoint: Checkpoint, module: str, outputs: int, inputs: int) -> Integer:
    settings = checkpoint.quantisation
    for key in ("is_marlin_format", "rotation", "adapter"):
        if settings.get(key):
            raise refusal(f"the quantisation setting {key}={settings[key]!r}")
    if f"{module}.zeros" in checkpoint:  # the first GPTQ files kept them as scaled fractions
        raise refusal(f"the unknown tensor {module}.zeros")
    is_awq = checkpoint.take(f"{module}.qweight", dtypes=WORDS).shape == (inputs, outputs // 8)
    if is_awq or settings.get("quant_method") == "awq" or "w_bit" in settings:
        reader: type[Integer] = Awq
        packing, known = settings.get("version") or _gptq_version(settings), ["gemm"]
    else:
        reader, packing, known = Gptq, _gptq_version(settings), ["gptq", "gptq_v2"]
    if packing and str(packing).lower() not in known:
        raise refusal(f"its {packing} packing")
    return reader(checkpoint, module, outputs, inputs)


def _gptq_version(settings: dict[str, Any]) -> str:
    return str(settings.get("checkpoint_format") or settings.get("format") or "").lower()


def _unpack_awq(words: NDArray[Any]) -> Codes:
    return unpack(words, 4).reshape(len(words), -1, 8)[..., AWQ_ORDER].reshape(len(words), -1)
