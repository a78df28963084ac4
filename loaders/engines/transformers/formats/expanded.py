"""FP8 and compressed-tensors, whose weights are expanded one at a time as the model loads.

Transformers' FP8 kernels are fetched from the hub, and compressed-tensors has none.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from loaders.engines.transformers.checkpoint import Checkpoint, Matrix, unsupported

_FP8_SCALES = ("weight_scale_inv", "weight_scale", "scale", "qscale_weight")


@dataclass(frozen=True)
class Expanding:
    """Stands for a tensor until it is read."""

    shape: tuple[int, ...]
    read: Callable[[], Tensor]

    def __getitem__(self, _: object) -> Tensor:
        return self.read()

    def get_dtype(self) -> str:
        return "F32"


def expand(checkpoint: Checkpoint, matrices: Sequence[Matrix]) -> None:
    """Puts a plain weight in the place of each such matrix's tensors."""
    settings = checkpoint.settings
    is_compressed = settings.get("quant_method") == "compressed-tensors"
    if is_compressed and (settings.get("transform_config") or _is_sparse(settings)):
        raise unsupported("It is sparse or rotated. Get a plain compressed-tensors version.")
    in_fp8 = [matrix for matrix in matrices if matrix.weight_type.startswith("F8")]
    if not settings and not any(matrix.parts.keys() & set(_FP8_SCALES) for matrix in in_fp8):
        return  # any FP8 weights were merely cast
    for matrix in matrices:
        if any(part.endswith(("_proj_scale", "_proj_scale_inv")) for part in matrix.parts):
            _expand_stacked(matrix)
            continue
        is_narrow = matrix.weight_type.startswith(("F8", "I8"))
        is_scaled = bool(matrix.parts.keys() & set(_FP8_SCALES))
        if is_scaled and not is_compressed and matrix.weight_type in ("I8", "U8"):
            raise unsupported(f"{matrix.stem} is in a scaled 4- or 8-bit form that is not FP8.")
        if is_narrow and matrix.inputs:  # first, or its scales would get the blame
            matrix.check("weight", (matrix.outputs, matrix.inputs))
        if is_compressed and (is_narrow or matrix.parts.keys() & {"weight_packed", "weight_shape"}):
            weight = _compressed(matrix)
        elif matrix.weight_type.startswith("F8") or "weight_scale_inv" in matrix.parts:
            scale = next((part for part in _FP8_SCALES if part in matrix.parts), _FP8_SCALES[0])
            weight = _fp8(matrix, "weight", scale)
        else:
            continue
        matrix.withhold()
        checkpoint.tensors[f"{matrix.stem}.weight"] = weight


def _is_sparse(settings: dict[str, Any]) -> bool:
    return bool((settings.get("sparsity_config") or {}).get("format", "dense") != "dense")


def _expand_stacked(experts: Matrix) -> None:
    for part in experts.parts:
        if part.endswith("_proj"):
            scale = f"{part}_scale" if f"{part}_scale" in experts.parts else f"{part}_scale_inv"
            experts.checkpoint.tensors[f"{experts.stem}.{part}"] = _fp8(experts, part, scale)


def _fp8(matrix: Matrix, part: str, scale: str) -> Expanding:
    """One scale serves the whole matrix, a row, or a block."""
    matrix.check(part)
    shape, scales = matrix.shape(part) or (), matrix.read(scale)
    if len(shape) < 2:
        raise matrix.wrong(part)
    scales = (scales.float() - 127).exp2() if scales.dtype == torch.uint8 else scales.float()
    *stack, rows, columns = shape
    if block := matrix.checkpoint.settings.get("weight_block_size"):
        blocks = [tuple(block)]
    else:
        blocks = [(rows, columns), (1, columns), (128, 128)]
    for high, wide in blocks:
        grid = (*stack, math.ceil(rows / high), math.ceil(columns / wide))
        if [n for n in grid if n != 1] == list(scales.squeeze().shape):
            break
    else:
        raise matrix.wrong(scale)

    def read() -> Tensor:
        each = scales.reshape(grid)[..., torch.arange(rows) // high, :]
        return matrix.read(part).float().mul_(each[..., torch.arange(columns) // wide])

    return Expanding(shape, read)


def _compressed(matrix: Matrix) -> Expanding:
    from compressed_tensors.compressors import BaseCompressor  # type: ignore[import-untyped]

    scheme = _scheme(matrix)
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    if scheme.format == "pack-quantized":
        shape = tuple(matrix.read("weight_shape", (2,)).tolist())
    else:
        stored = "weight_packed" if "pack" in scheme.format else "weight"
        matrix.check(stored)
        *rows, columns = matrix.shape(stored) or (0,)
        shape = (*rows, columns * (8 // scheme.weights.num_bits if stored != "weight" else 1))
        if len(shape) != 2:
            raise matrix.wrong(stored)
    shapes = _stored_shapes(scheme.model_dump_json(), shape)
    for part, expected in shapes.items():
        is_single = math.prod(expected) == math.prod(matrix.shape(part) or ()) == 1
        matrix.check(part, None if is_single else expected)

    zeros = "weight_zero_point"
    if zeros in matrix.parts and zeros not in shapes and matrix.read(zeros).float().any():
        raise matrix.wrong(zeros, "values, in a symmetric scheme,")

    def read() -> Tensor:
        parts, as_stored = {part: matrix.read(part) for part in shapes}, scheme
        if parts["weight_scale"].element_size() == 2:  # or the products would be rounded
            parts["weight_scale"] = parts["weight_scale"].float()
        if "weight_g_idx" in matrix.parts:  # the library no longer reads it
            groups = matrix.read("weight_g_idx", shape[1:]).long()
            parts |= {
                k: parts[k][:, groups] for k in parts.keys() & {"weight_scale", "weight_zero_point"}
            }
            as_stored = scheme.model_copy(deep=True)
            as_stored.weights.group_size = 1
        weight: Tensor = compressor.decompress(parts, as_stored)["weight"]
        return weight

    return Expanding(shape, read)


def _scheme(matrix: Matrix) -> Any:
    """That of the group which names the matrix, or else of the one for every Linear."""
    from compressed_tensors.quantization import QuantizationScheme  # type: ignore[import-untyped]
    from compressed_tensors.utils.match import match_name  # type: ignore[import-untyped]

    settings = matrix.checkpoint.settings
    groups = [group for group in settings["config_groups"].values() if group.get("weights")]
    named = [g for g in groups if any(match_name(matrix.stem, name) for name in g["targets"])]
    group = (named or [g for g in groups if "Linear" in g["targets"]] or groups)[0]
    return QuantizationScheme(
        targets=["Linear"],
        weights=group["weights"] | {"actorder": None},
        format=group.get("format") or settings["format"],
    )


@functools.cache
def _stored_shapes(scheme_json: str, shape: tuple[int, int]) -> dict[str, tuple[int, ...]]:
    """What the library would itself save for a matrix of this shape."""
    from compressed_tensors import quantization  # type: ignore[import-untyped]
    from compressed_tensors.compressors.base import compress_module  # type: ignore[import-untyped]

    scheme = quantization.QuantizationScheme.model_validate_json(scheme_json)
    layer = torch.nn.Linear(shape[1], shape[0], bias=False, device="meta")
    quantization.initialize_module_for_quantization(layer, scheme, force_zero_point=False)
    compress_module(layer)
    return {part: tuple(values.shape) for part, values in layer.state_dict().items()}
