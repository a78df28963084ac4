"""GPTQ and AWQ, on GPTQModel's kernels."""

import functools
import importlib
import os
import sys
from dataclasses import replace
from typing import Any

import torch

from loaders.engines.transformers import kernels
from loaders.engines.transformers.checkpoint import Matrix, unsupported
from loaders.engines.transformers.formats.gptq_layout import Layout, Parts, is_centred, read_matrix
from loaders.engines.transformers.layers import Product
from loaders.errors import LoadstoneError
from loaders.protocol import Load

CLASSES = {
    "marlin": "marlin.MarlinLinear",
    "marlin for AWQ": "marlin_awq.AwqMarlinLinear",
    "exllama": "exllamav2.ExllamaV2Linear",
    "torch": "torch.TorchLinear",
    "torch in 4 bits": "torch_aten_kernel.TorchAtenLinear",
}
_CPU_GROUP_SIZES = (128, 64, 32)  # what torch's 4-bit CPU kernel takes


def product(matrix: Matrix, device: torch.device, request: Load) -> Product:
    layout, parts = read_matrix(matrix)
    *preferred, last = kernels.to_try(request)
    dtype = getattr(torch, request.settings.get("dtype", "float32"))
    for kernel in preferred:
        try:
            return _started(kernel, layout, parts, device, dtype)
        except LoadstoneError as error:
            _log_once(str(error))
    return _started(last, layout, parts, device, dtype)


def _started(
    kernel: str, layout: Layout, parts: Parts, device: torch.device, dtype: torch.dtype
) -> Product:
    name, layout, parts = _arranged(kernel, layout, parts, device)
    is_symmetric = not layout.is_awq and is_centred(parts["qzeros"], layout)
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
