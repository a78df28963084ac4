"""GPTQ and AWQ, on GPTQModel's kernels. A matrix's own tensors tell its width and its groups."""

import functools
import importlib
import itertools
import math
import os
import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from loaders.engines.transformers import kernels
from loaders.engines.transformers.checkpoint import Matrix, unsupported
from loaders.engines.transformers.layers import Product
from loaders.errors import LoadstoneError
from loaders.protocol import Load

Parts = dict[str, Tensor]
CLASSES = {
    "marlin": "marlin.MarlinLinear",
    "marlin for AWQ": "marlin_awq.AwqMarlinLinear",
    "exllama": "exllamav2.ExllamaV2Linear",
    "torch": "torch.TorchLinear",
    "torch in 4 bits": "torch_aten_kernel.TorchAtenLinear",
}
_GROUP_SIZES = (-1, 128, 64, 32, 16, 256, 512, 1024)
_CPU_GROUP_SIZES = (128, 64, 32)  # what torch's 4-bit CPU kernel takes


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


def product(matrix: Matrix, device: torch.device, request: Load) -> Product:
    settings = matrix.checkpoint.settings
    if settings.get("rotation") or settings.get("pack_dtype", "int32") != "int32":
        raise unsupported("Its config sets a rotation or a pack_dtype. Get a plain GPTQ version.")
    layout = _layout(matrix)
    parts = _read(matrix, layout)
    *preferred, last = kernels.to_try(request)
    dtype = getattr(torch, request.settings.get("dtype", "float32"))
    for kernel in preferred:
        try:
            return _started(kernel, layout, parts, device, dtype)
        except LoadstoneError as error:
            _log_once(str(error))
    return _started(last, layout, parts, device, dtype)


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
    if layout.is_awq:
        return parts
    settings, in_order = matrix.checkpoint.settings, layout.groups_in_order()
    is_needed = settings.get("desc_act") and layout.group_size > 0
    groups = matrix.read("g_idx", in_order.shape) if is_needed or "g_idx" in matrix.parts else None
    groups = groups.int() if groups is not None and (is_needed or groups.any()) else in_order
    if not torch.equal(groups.sort().values, in_order):
        raise matrix.wrong("g_idx", "values")
    is_v2 = settings.get("checkpoint_format", settings.get("format")) == "gptq_v2"
    if not is_v2 and not _is_centred(parts["qzeros"], layout):
        from gptqmodel.utils.model import convert_gptq_v1_to_v2_format_module

        layer = _blank("torch", layout, False, False, None)
        layer.qzeros = parts["qzeros"] = parts["qzeros"].clone()
        convert_gptq_v1_to_v2_format_module(layer, layout.bits, torch.int32)
    return parts | {"g_idx": groups}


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


def _is_centred(zeros: Tensor, layout: Layout) -> bool:
    """True of a symmetric v2 matrix, and never of a v1."""
    middle = np.full(layout.outputs, 2 ** (layout.bits - 1))
    return bool((zeros == _packed_row(middle, layout.bits)).all())


def _started(
    kernel: str, layout: Layout, parts: Parts, device: torch.device, dtype: torch.dtype
) -> Product:
    name, layout, parts = _arranged(kernel, layout, parts, device)
    is_symmetric = not layout.is_awq and _is_centred(parts["qzeros"], layout)
    is_shuffled = not layout.is_awq and not torch.equal(parts["g_idx"], layout.groups_in_order())
    if kernel == "marlin":
        parts = parts | {"scales": parts["scales"].to(dtype)}
    elif kernel == "torch":
        _allow_triton(device)
    try:
        layer = _blank(
            name, layout, is_symmetric, is_shuffled, None if kernel == "torch" else dtype
        )
        layer.load_state_dict(parts, assign=True)
        layer.optimized = True  # or it would call torch.compile, which needs a compiler
        layer.to(device).eval()
        scratch = [_scratch(layer.temp_dq_size(), device)] if kernel == "exllama" else []
        layer.post_init(*scratch)
    except (NotImplementedError, ImportError, ValueError) as error:
        advice = "" if kernel == "torch" else " Set kernel to torch, or leave it unset."
        message = f"The {kernel} kernel cannot run this model: {str(error)[:400]}{advice}"
        raise unsupported(message) from error
    if name == "torch in 4 bits":  # it repacks on first use, and then keeps its inputs too
        layer(torch.zeros(1, layout.inputs))
        layer.scales = layer.qzeros = None
    started: Product = layer
    return started


def _arranged(
    kernel: str, layout: Layout, parts: Parts, device: torch.device
) -> tuple[str, Layout, Parts]:
    """The entry of `CLASSES` for a kernel, and the matrix as that class wants it."""
    if layout.is_awq and kernel == "marlin":
        return "marlin for AWQ", layout, parts
    if layout.is_awq:  # the same numbers in GPTQ's order, so that one set of kernels serves both
        from gptqmodel.quantization.awq.utils import packing_utils as awq

        codes = awq.reverse_awq_order(*awq.unpack_awq(parts["qweight"], parts["qzeros"], 4), 4)
        weight, zeros = awq.pack_exllama(*(each & 15 for each in codes), 4)
        layout = replace(layout, is_awq=False)
        parts = parts | {"qweight": weight, "qzeros": zeros, "g_idx": layout.groups_in_order()}
    span = layout.group_size if layout.group_size > 0 else layout.inputs
    size = next((n for n in _CPU_GROUP_SIZES if span % n == layout.inputs % n == 0), None)
    if (
        kernel != "torch"
        or device.type != "cpu"
        or layout.bits != 4
        or layout.outputs % 16
        or not size
    ):
        return kernel, layout, parts
    # Each group is cut into smaller ones, in the order in which the groups take their inputs.
    layout = replace(layout, group_size=size)
    old = torch.arange(0, layout.inputs, size) // span
    groups = layout.groups_in_order()[parts["g_idx"].argsort(stable=True).argsort()]
    cut = {"qzeros": parts["qzeros"][old], "scales": parts["scales"][old], "g_idx": groups}
    return "torch in 4 bits", layout, parts | cut


def _blank(
    name: str, layout: Layout, is_symmetric: bool, is_shuffled: bool, dtype: torch.dtype | None
) -> Any:
    module, _, attribute = CLASSES[name].partition(".")
    kind = getattr(importlib.import_module(f"gptqmodel.nn_modules.qlinear.{module}"), attribute)
    return kind(
        bits=layout.bits,
        group_size=layout.group_size,
        sym=is_symmetric,
        desc_act=is_shuffled,
        in_features=layout.inputs,
        out_features=layout.outputs,
        register_buffers=True,
        dtype=dtype,
    )


@functools.cache
def _scratch(size: int, device: torch.device) -> Any:
    """Where ExLlama unpacks a matrix. Matrices of one size share it."""
    from gptqmodel.utils.exllamav2 import ScratchSpace

    return ScratchSpace(scratch_bytes=size + -size % 128, dev=device)


def _allow_triton(device: torch.device) -> None:
    """The plain kernel unpacks with Triton wherever that is installed, even where it fails."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    works = is_nvidia and torch.cuda.get_device_capability(device) >= (8, 0)
    os.environ["GPTQ_TORCH_TRITON_DEQUANT"] = str(int(works))


@functools.cache
def _log_once(message: str) -> None:
    print(message, file=sys.stderr)
