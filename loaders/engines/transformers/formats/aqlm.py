"""AQLM, on its makers' kernels where they run, and else by unpacking a matrix for each use."""

import functools
import importlib
import traceback

import torch
from torch import Tensor

from loaders.engines.transformers.checkpoint import Matrix
from loaders.engines.transformers.layers import Product
from loaders.protocol import Load

_CUDA_CODEBOOKS = ((1, 65536, 1, 8), (1, 65536, 1, 16), (2, 256, 1, 8), (1, 256, 1, 8))
_FEW_TOKENS = 6  # beyond it, unpacking the matrix once is the faster way


def product(matrix: Matrix, device: torch.device, request: Load) -> Product:
    from aqlm.inference_kernels import get_forward_pass_kernel
    from aqlm.inference_kernels.dequantization import dequantize_gemm

    dtype = getattr(torch, request.settings.get("dtype", "float32"))
    dtype = torch.float32 if device.type == "cpu" else dtype
    codes, books, scales = _read(matrix)
    codes, books, scales = codes.to(device), books.to(device, dtype), scales.to(device, dtype)
    if device.type == "cpu" and books.shape[1:3] == (256, 1):
        return _by_lookup(codes, books, scales)
    few = many = dequantize_gemm
    suits_cuda = books.shape in _CUDA_CODEBOOKS and dtype != torch.float32
    if device.type == "cuda" and suits_cuda and _has_cuda_kernels():
        few, many = (get_forward_pass_kernel(books, is_batch) for is_batch in (False, True))

    def multiply(rows: Tensor) -> Tensor:
        kernel = few if len(rows) <= _FEW_TOKENS else many
        result: Tensor = kernel(rows.to(dtype), codes, books, scales, None)
        return result

    return multiply


def _read(matrix: Matrix) -> tuple[Tensor, Tensor, Tensor]:
    books, settings = matrix.read("codebooks"), matrix.checkpoint.settings
    count, size, high, wide = books.shape if books.ndim == 4 else (1, 256, 1, 8)
    count = settings.get("num_codebooks", count)
    size = 2 ** settings.get("nbits_per_codebook", size.bit_length() - 1)
    high, wide = settings.get("out_group_size", high), settings.get("in_group_size", wide)
    matrix.check("codebooks", (count, size, high, wide))
    codes = matrix.read("codes", (matrix.outputs // high, matrix.inputs // wide, count))
    return codes, books, matrix.read("scales", (matrix.outputs // high, 1, 1, 1))


def _by_lookup(codes: Tensor, books: Tensor, scales: Tensor) -> Product:
    import numba
    from aqlm.inference_kernels.dequantization import dequantize_gemm
    from aqlm.inference_kernels.numba_kernel import numba_gemm_lut

    by_input = codes.transpose(0, 1).contiguous()

    def multiply(rows: Tensor) -> Tensor:
        result: Tensor
        if len(rows) > _FEW_TOKENS:
            result = dequantize_gemm(rows.float(), by_input.transpose(0, 1), books, scales, None)
        else:
            threads = torch.get_num_threads()
            numba.set_num_threads(1)  # the kernel's threads add into one vector, and lose sums
            result = numba_gemm_lut(rows.float(), by_input, books, scales, None)
            torch.set_num_threads(threads)  # the two can share OpenMP's count
        return result

    return multiply


@functools.cache
def _has_cuda_kernels() -> bool:
    """They compile on import, which takes the CUDA toolkit."""
    try:
        importlib.import_module("aqlm.inference_kernels.cuda_kernel")
    except (OSError, RuntimeError, ImportError):
        traceback.print_exc()  # to the worker's log
        return False
    return True
