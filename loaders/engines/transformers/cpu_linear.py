"""Faster linear layers for an x86 CPU, which compute what torch's own do.

Writing a token is bound by reading the weights, and MKL takes twice as long over two rows as over
one. So weights that fit in 16 bits are kept so, for torch's FBGEMM kernel, which sums in float32.
Others go first in the product, which MKL does faster for a few rows.
"""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

import torch
from torch import Tensor, nn

from loaders.engines.transformers.heap import return_freed_memory
from loaders.runtime.engine import Report

SMALLEST = 2**17  # weights. A smaller matrix gains less than the call costs
FEW_ROWS = 32
ROUNDING = 1e-6  # of a matrix's norm: about what summing in float32 loses anyway
PACKERS = 4  # each holds a matrix twice, in the room that the plan has for the caches
PIECE = 2**18  # weights that are checked at a time


class CpuLinear(nn.Module):
    def __init__(self, plain: nn.Linear, *, is_tied: bool = False) -> None:
        super().__init__()
        self.in_features, self.out_features = plain.in_features, plain.out_features
        self.bias, self._dtype, self._is_tied = plain.bias, plain.weight.dtype, is_tied
        self._weight: Tensor | None = plain.weight.detach()
        self._packed: Any = None

    def pack(self) -> int:
        """Does so if the weights fit, and returns the bytes that this frees. Tied ones stay too."""
        weight = self.weight
        if not _fits_float16(weight):
            return 0
        bias = None if self.bias is None else self.bias.detach().float()
        self._packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), bias)
        self._weight = weight if self._is_tied else None
        return (0 if self._is_tied else weight.nbytes) - 2 * weight.numel()

    @property
    def weight(self) -> Tensor:
        """Some models multiply by it themselves. Unless it is tied, that unpacks it for good."""
        if self._weight is None:
            unpacked, _ = torch.ops.quantized.linear_unpack_fp16(self._packed)
            self._weight, self._packed = unpacked.to(self._dtype), None
        return self._weight

    def forward(self, input: Tensor) -> Tensor:
        multiply = torch.ops.quantized.linear_dynamic_fp16
        if self._packed is not None and input.dtype == torch.float32 and input.ndim > 1:
            return cast(Tensor, multiply(input, self._packed))  # the usual case: every call counts
        rows = input.reshape(-1, self.in_features)
        if self._packed is not None:
            output: Tensor = multiply(rows.float(), self._packed)
        elif rows.dtype == torch.float32 and 1 < len(rows) <= FEW_ROWS:
            output = (self.weight @ rows.T).T.contiguous()
            output = output if self.bias is None else output + self.bias
        else:
            output = nn.functional.linear(rows, self.weight, self.bias)
        return output.to(input.dtype).view(*input.shape[:-1], self.out_features)


def speed_up_linears(model: Any, report: Report) -> None:
    """For a model that is all on the CPU."""
    if not _gains(model.dtype):
        return
    layers, costly = _replace_linears(model)
    # From 16 bits a matrix is widened first, which takes three times the room.
    packers = min(PACKERS, torch.get_num_threads()) if model.dtype == torch.float32 else 1
    freed = 0
    with ThreadPoolExecutor(packers) as pool:
        for done, size in enumerate(pool.map(CpuLinear.pack, layers)):
            report("Arranging weights", done / len(layers))
            return_freed_memory()
            freed += size
    for layer in costly:
        if freed >= 2 * layer.weight.numel():  # the plan has no other room for it
            freed += layer.pack()


def _replace_linears(model: Any) -> tuple[list[CpuLinear], list[CpuLinear]]:
    """Returns those that are cheap to pack, then the tied ones and the large output layer."""
    uses = Counter(id(each) for _, each in model.named_parameters(remove_duplicate=False))
    output = model.get_output_embeddings()
    cheap: list[CpuLinear] = []
    costly: list[CpuLinear] = []
    for name, plain in list(model.named_modules()):
        if _is_large_and_plain(plain):
            is_tied = uses[id(plain.weight)] > 1
            model.set_submodule(name, layer := CpuLinear(plain, is_tied=is_tied))
            (costly if is_tied or plain is output else cheap).append(layer)
    return cheap, costly


def _gains(dtype: torch.dtype) -> bool:
    """A CPU with AVX-512 may have instructions for 16 bits, which FBGEMM would not use."""
    suitable = ("AVX2", "AVX512") if dtype == torch.float32 else ("AVX2",)
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm")
    return has_fbgemm and torch.backends.cpu.get_cpu_capability() in suitable


def _is_large_and_plain(module: nn.Module) -> bool:
    is_plain = type(module) is nn.Linear and "forward" not in vars(module)  # accelerate's hook
    return is_plain and isinstance(module, nn.Linear) and module.weight.numel() >= SMALLEST


def _fits_float16(weight: Tensor) -> bool:
    """Any bfloat16 does, unless it is huge, or so tiny that its last bits are lost."""
    lost = whole = 0.0
    for piece in weight.reshape(-1).split(PIECE):
        values = piece.float()
        error = values.half().float().sub_(values)
        lost, whole = lost + float(error @ error), whole + float(values @ values)
    return lost <= ROUNDING**2 * whole < torch.inf
