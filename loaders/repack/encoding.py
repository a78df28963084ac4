"""Chooses the GGUF type of each tensor, and makes its bytes a slab at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from numpy.typing import NDArray

from loaders.errors import LoadstoneError
from loaders.protocol import Repack
from loaders.repack.blocks import BITS, BLOCK, pack_blocks, smallest_holding
from loaders.repack.formats.integer import Integer
from loaders.repack.formats.matrix import Matrix, Plain
from loaders.repack.stored import Floats, refusal

SLAB = 2**20  # weights converted at once: few enough to stay in the processor's cache
QUANTISED_TO = {"8bit": Kind.Q8_0, "4bit": Kind.Q4_0}
# Float32 holds scales that float16 cannot, at seven times the size that the plan stated.
WIDENED_LIMIT = 0.1  # the share of the file that may be written so


@dataclass(frozen=True)
class Weight:
    """A GGUF matrix, or a stack of them, whose rows are those of its parts in turn."""

    name: str
    shape: tuple[int, ...]
    parts: Sequence[Matrix]
    role: Literal["layer", "table", "router"] = "layer"
    rotary_head: int = 0  # if set, the rows are reordered within each head of this size


@dataclass(frozen=True)
class Vector:
    name: str
    values: Floats


@dataclass(frozen=True)
class Encoded:
    name: str
    shape: tuple[int, ...]
    kind: Kind
    slabs: Callable[[], Iterator[NDArray[Any]]]

    @property
    def size(self) -> int:
        block, size = gguf.GGML_QUANT_SIZES[self.kind]
        return math.prod(self.shape) // block * size


def encode_all(tensors: Sequence[Weight | Vector], request: Repack) -> list[Encoded]:
    parts = (part for tensor in tensors if isinstance(tensor, Weight) for part in tensor.parts)
    is_quantised = not all(isinstance(part, Plain) for part in parts)
    if request.quantise and is_quantised:
        raise refusal("the setting quantise: its weights are quantised already")
    rounded = {"table": Kind.Q8_0} if is_quantised or request.quantise else {}
    if request.quantise:
        rounded["layer"] = QUANTISED_TO[request.quantise]
    encoded, widened = [], {}
    for tensor in tensors:
        encoded.append(_encode(tensor, rounded, request))
        if isinstance(tensor, Weight) and _is_widened(tensor, encoded[-1].kind):
            widened[tensor.parts[0].module] = encoded[-1].size
    if sum(widened.values()) > WIDENED_LIMIT * sum(tensor.size for tensor in encoded):
        raise _not_exact(next(iter(widened)), "scales that float16 cannot hold")
    return encoded


def interleave_rotary(rows: NDArray[Any], head: int) -> NDArray[Any]:
    """Transformers rotates row j with row j + D/2 of a head; GGUF's llama rotates neighbours."""
    return rows.reshape(-1, 2, head // 2, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _encode(tensor: Weight | Vector, rounded: dict[str, Kind], request: Repack) -> Encoded:
    if isinstance(tensor, Vector):
        return Encoded(tensor.name, tensor.values.shape, Kind.F32, lambda: iter([tensor.values]))
    weight, inputs = tensor, tensor.shape[-1]
    kind, is_rounded = _kind_of(weight, rounded, exact=request.exact)
    if request.layer_type and weight.role == "layer":
        kind = _instead_of(kind, Kind[request.layer_type.upper()])
    unit = math.lcm(BLOCK, weight.rotary_head or 1)
    step = unit * max(1, SLAB // inputs // unit)

    def slabs() -> Iterator[NDArray[Any]]:
        for part in weight.parts:
            for rows in _rows(part, kind, step, is_rounded=is_rounded):
                yield interleave_rotary(rows, weight.rotary_head) if weight.rotary_head else rows

    return Encoded(weight.name, weight.shape, kind, slabs)


def _kind_of(weight: Weight, rounded: dict[str, Kind], *, exact: bool) -> tuple[Kind, bool]:
    """The type, and whether the weights go through a quantiser to reach it."""
    has_blocks = weight.shape[-1] % BLOCK == 0
    if weight.role == "router":  # small, and an error in it picks other experts
        return Kind.F32, False
    if all(isinstance(part, Plain) for part in weight.parts):
        if weight.role in rounded and has_blocks:
            return rounded[weight.role], True
        stored = {part.tensor.dtype for part in weight.parts if isinstance(part, Plain)}
        return Kind[stored.pop()] if len(stored) == 1 else Kind.F32, False
    lossless = _lossless_kind(weight.parts)
    if isinstance(lossless, Kind) and (exact or lossless != Kind.F32):
        return lossless, False
    if exact:
        raise _not_exact(weight.parts[0].module, str(lossless))
    return Kind.Q8_0 if has_blocks else Kind.F16, True


def _instead_of(usual: Kind, wanted: Kind) -> Kind:
    """Whole numbers go into wider blocks. Whether floats survive is seen as they are written."""
    is_wider = usual in BITS and BITS.get(wanted, 0) > BITS[usual]
    return wanted if is_wider or {usual, wanted} == {Kind.F16, Kind.BF16} else usual


def _lossless_kind(parts: Sequence[Matrix]) -> Kind | str:
    """Or why there is none."""
    integers = [part for part in parts if isinstance(part, Integer)]
    if len(integers) < len(parts):
        return "a format that no GGUF block holds"
    if not all(part.has_whole_blocks for part in integers):
        return f"act-order, or groups that are no multiple of {BLOCK}"
    leasts, mosts = zip(*(part.step_range() for part in integers), strict=True)
    if (kind := smallest_holding(min(leasts), max(mosts))) is None:
        return "asymmetric 8-bit weights"
    return kind if all(part.has_float16_scales() for part in integers) else Kind.F32


def _rows(part: Matrix, kind: Kind, step: int, *, is_rounded: bool) -> Iterator[NDArray[Any]]:
    if isinstance(part, Plain) and part.tensor.dtype == kind.name:
        return (slab.read() for slab in part.slabs(step))
    if isinstance(part, Integer) and not is_rounded and kind != Kind.F32:
        return (pack_blocks(kind, steps, scales) for steps, scales in part.blocks(step))
    if not is_rounded and kind != Kind.F32:
        return (_unrounded(values, kind, part.module) for values in part.values(step))
    return (gguf.quantize(np.ascontiguousarray(values), kind) for values in part.values(step))


def _unrounded(values: Floats, kind: Kind, module: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        rows = gguf.quantize(np.ascontiguousarray(values), kind)
    if not np.array_equal(gguf.dequantize(rows, kind), values):
        message = f"repack_type {kind.name.lower()} would round some weights of {module}."
        raise LoadstoneError(message, "repack_refused")
    return rows


def _is_widened(weight: Weight, kind: Kind) -> bool:
    return kind == Kind.F32 and weight.role != "router" and isinstance(weight.parts[0], Integer)


def _not_exact(module: str, cause: str) -> Exception:
    error = refusal(f"{module}, which has {cause}, where the plan promised the same weights")
    hint = " If desc_act is false in its settings, make it true." * ("act-order" in cause)
    return LoadstoneError(f"{error}{hint}", error.code)
