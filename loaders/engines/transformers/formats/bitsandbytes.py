"""bitsandbytes' 4 and 8 bits, from a checkpoint or rounded as the model loads."""

import functools
import importlib
import json
import logging
import math
import sys
from typing import Any

import torch
from torch import Tensor

from loaders.engines.transformers.checkpoint import Matrix, unsupported
from loaders.engines.transformers.layers import Product
from loaders.protocol import Load

_OUTLIER = 6.0  # inputs beyond it skip the 8-bit product; the library's makers' own choice


def library() -> Any:
    """As it is imported, it would fetch a kernel from the hub if it saw the package for that."""
    packages: dict[str, Any] = sys.modules
    fetcher, packages["kernels"] = packages.get("kernels"), None
    try:
        return importlib.import_module("bitsandbytes")
    finally:
        del packages["kernels"]
        packages.update({"kernels": fetcher} if fetcher else {})


def product_4bit(matrix: Matrix, device: torch.device, _: Load) -> Product:
    bnb = library()
    settings, count = matrix.checkpoint.settings, matrix.inputs * matrix.outputs
    usual = f"weight.quant_state.bitsandbytes__{settings.get('bnb_4bit_quant_type', 'nf4')}"
    header = next((part for part in matrix.parts if ".quant_state." in part), usual)
    try:
        stated = json.loads(matrix.read(header).numpy().tobytes())
        blocks = math.ceil(count / stated["blocksize"])
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        raise matrix.wrong(header, "values") from error
    shapes = {header: None, "weight.absmax": (blocks,), "weight.quant_map": (16,)}
    if nested := stated.get("nested_blocksize"):
        shapes["weight.nested_absmax"] = (math.ceil(blocks / nested),)
        shapes["weight.nested_quant_map"] = (256,)
    statistics = {part: matrix.read(part, shape) for part, shape in shapes.items()}
    codes = matrix.read("weight").reshape(-1).view(torch.uint8)
    if stated.get("shape") != [matrix.outputs, matrix.inputs] or len(codes) != (count + 1) // 2:
        raise matrix.wrong("weight")
    weight = bnb.nn.Params4bit.from_prequantized(codes[:, None], statistics, device=device)
    return _layer_4bit(weight)


def product_8bit(matrix: Matrix, device: torch.device, _: Load) -> Product:
    if "weight_format" in matrix.parts and matrix.read("weight_format").any():
        raise unsupported(f"{matrix.stem} is in a GPU's own tiled layout. Get another version.")
    codes = matrix.read("weight", (matrix.outputs, matrix.inputs))
    return _layer_8bit(codes.to(device), matrix.read("SCB", (matrix.outputs,)).to(device))


def rounded(weight: Tensor, device: torch.device, width: str) -> Product:
    bnb = library()
    weight = weight.contiguous().to(device)
    if width == "4bit":
        unrounded = bnb.nn.Params4bit(weight, compress_statistics=False, quant_type="nf4")
        return _layer_4bit(unrounded.to(device))
    codes, scales, _ = bnb.functional.int8_vectorwise_quant(weight.half())
    return _layer_8bit(codes, scales)


def _layer_4bit(weight: Any) -> Product:
    bnb = library()
    outputs, inputs = weight.quant_state.shape
    layer = bnb.nn.Linear4bit(inputs, outputs, bias=False, device="meta")
    layer.weight, layer.compute_type_is_set = weight, True  # so it computes in its input's type
    if outputs % 32 or inputs % weight.blocksize:  # the AVX-512 kernel takes only whole tiles
        layer.support_avx512bf16_for_cpu = False
    product: Product = layer.eval()
    return product


def _layer_8bit(codes: Tensor, scales: Tensor) -> Product:
    if codes.device.type != "cuda":
        # The library would round the inputs too, by a rule that looks at the whole batch.
        return functools.partial(_unpacked_product, codes, scales)
    bnb = library()
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it warns of bfloat16 on every call
    state = bnb.MatmulLtState()
    state.CB, state.SCB, state.threshold = codes, scales.float(), _OUTLIER
    state.has_fp16_weights = state.is_training = False
    return lambda rows: bnb.matmul(rows, codes, state=state)


def _unpacked_product(codes: Tensor, scales: Tensor, rows: Tensor) -> Tensor:
    rows = rows.float() if rows.dtype == torch.float16 else rows  # sums of codes overflow it
    return (rows @ codes.to(rows.dtype).T) * (scales / 127)
