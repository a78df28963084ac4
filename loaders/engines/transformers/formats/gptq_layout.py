"""Reads a GPTQ or AWQ matrix of any age. Its own tensors tell its width and its groups."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from loaders.engines.transformers.checkpoint import Matrix, unsupported

Parts = dict[str, Tensor]
_GROUP_SIZES = (-1, 128, 64, 32, 16, 256, 512, 1024)


@dataclass(frozen=True)
class Layout:
    inputs: int
    outputs: int
    is_awq: bool
    bits: int
    group_size: int  # -1 is a whole row

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        groups = math.ceil(self.inputs / self.group_size) if self.group_size > 0 else 1
        down, across = (math.ceil(n * self.bits / 32) for n in (self.inputs, self.outputs))
        return {
            "qweight": (self.inputs, across) if self.is_awq else (down, self.outputs),
            "qzeros": (groups, across),
            "scales": (groups, self.outputs),
        }

    def groups_in_order(self) -> Tensor:
        size = self.group_size if self.group_size > 0 else self.inputs
        return torch.arange(self.inputs, dtype=torch.int32) // size


def read_matrix(matrix: Matrix) -> tuple[Layout, Parts]:
    settings = matrix.checkpoint.settings
    if settings.get("rotation") or settings.get("pack_dtype", "int32") != "int32":
        raise unsupported("Its config sets a rotation or a pack_dtype. Get a plain GPTQ version.")
    layout = _layout(matrix)
    return layout, _read(matrix, layout)


def _layout(matrix: Matrix) -> Layout:
    """The one that most of its tensors agree with, so that the odd one out is the one named."""
    declared = matrix.checkpoint.settings.get("group_size")
    sizes = (declared, *_GROUP_SIZES) if isinstance(declared, int) and declared else _GROUP_SIZES
    widths = [(False, 4), (True, 4), (False, 8), (False, 3), (False, 2)]
    layouts = (
        Layout(matrix.inputs, matrix.outputs, is_awq, bits, size if size < matrix.inputs else -1)
        for size, (is_awq, bits) in itertools.product(sizes, widths)
    )
    return max(layouts, key=lambda each: sum(matrix.shape(k) == v for k, v in each.shapes.items()))


def _read(matrix: Matrix, layout: Layout) -> Parts:
    """AWQ as it is, and GPTQ as v2: true zero points, and each input's group."""
    if "zeros" in matrix.parts:
        return _read_earliest(matrix, layout)
    parts = {part: matrix.read(part, shape) for part, shape in layout.shapes.items()}
    for part in ("qweight", "qzeros"):
        if parts[part].dtype != torch.int32:
            raise matrix.wrong(part, "type")
    if layout.is_awq:
        return parts
    settings, in_order = matrix.checkpoint.settings, layout.groups_in_order()
    is_needed = settings.get("desc_act") and layout.group_size > 0
    groups = matrix.read("g_idx", in_order.shape) if is_needed or "g_idx" in matrix.parts else None
    groups = groups.int() if groups is not None and (is_needed or groups.any()) else in_order
    if not torch.equal(groups.sort().values, in_order):
        raise matrix.wrong("g_idx", "values")
    is_v2 = settings.get("checkpoint_format", settings.get("format")) == "gptq_v2"
    if not is_v2 and not is_centred(parts["qzeros"], layout):
        parts["qzeros"] = _from_v1(parts["qzeros"], layout)
    return parts | {"g_idx": groups}


def _from_v1(zeros: Tensor, layout: Layout) -> Tensor:
    """v1 stores each zero point less one."""
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module

    layer = TorchLinear(layout.bits, -1, False, False, 32, 32, register_buffers=False)
    layer.qzeros = zeros = zeros.clone()
    convert_gptq_v1_to_v2_format_module(layer, layout.bits, torch.int32)
    return zeros


def _read_earliest(matrix: Matrix, layout: Layout) -> Parts:
    """GPTQ-for-LLaMa's first files have no groups, and floats for zero points, already scaled."""
    scales, zeros = (matrix.read(part, (layout.outputs, 1)).T for part in ("scales", "zeros"))
    return {
        "qweight": matrix.read("qweight", layout.shapes["qweight"]),
        "qzeros": _packed_row((zeros.float() / scales).round().int().numpy()[0], layout.bits),
        "scales": scales.contiguous(),
        "g_idx": layout.groups_in_order(),
    }


def _packed_row(codes: Any, bits: int) -> Tensor:
    stream = np.packbits((codes[:, None] >> np.arange(bits)) & 1, bitorder="little")
    return torch.from_numpy(np.pad(stream, (0, -len(stream) % 4)).view(np.int32))[None]


def is_centred(zeros: Tensor, layout: Layout) -> bool:
    """True of a symmetric v2 matrix, and never of a v1."""
    middle = np.full(layout.outputs, 2 ** (layout.bits - 1))
    return bool((zeros == _packed_row(middle, layout.bits)).all())
