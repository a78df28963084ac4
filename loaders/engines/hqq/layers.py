"""Reads one HQQ layer from any of the forms that HQQ has saved it in."""

import math
from typing import Any

import torch
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear, Quantizer
from hqq.core.utils import decode_safetensor_type

from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.model_folder import damaged

# Never the two settings that name a type: HQQ decodes those by giving the file's text to `eval`.
SETTINGS = {"nbits": int, "group_size": int, "axis": int, "packing": str, "shape": torch.Size}
STATISTICS = ("zero", "scale")  # in the order in which "zero_scale" stacks them


def read_layer(
    checkpoint: MappedCheckpoint, stem: str, plain: Any, dtype: torch.dtype, device: torch.device
) -> Any:
    """`plain` is the unquantised layer that it stands for."""
    values, shape = checkpoint.values, plain.weight.shape
    # Before version 0.2, the settings had a dict of their own.
    values |= {f"{stem}.{name}": value for name, value in values.pop(f"{stem}.meta", {}).items()}
    meta = {name: _setting(checkpoint, f"{stem}.{name}", kind) for name, kind in SETTINGS.items()}
    if meta["shape"] != shape:
        raise checkpoint.misshapen(f"{stem}.W_q")
    if meta["packing"] not in Quantizer.unpack or meta["axis"] not in (0, 1):
        raise damaged(checkpoint.folder, f"has an unknown packing or axis for {stem}.W_q")
    size = meta["group_size"] = meta["group_size"] or shape[meta["axis"]]
    count = shape.numel() // size
    grid, one_each = ((count, size), (count, 1)) if meta["axis"] else ((size, count), (1, count))
    for name in STATISTICS:
        meta |= _statistic(checkpoint, stem, name, one_each, dtype)
    has_bias = getattr(plain, "bias", None) is not None
    # The config plays no part in computing, but the layer cannot list its tensors without one.
    layer = HQQLinear(None, BaseQuantizeConfig(), compute_dtype=dtype, device=device)
    layer.load_state_dict(
        {
            "W_q": _codes(checkpoint, f"{stem}.W_q", meta["packing"], grid),
            "meta": meta,
            "bias": checkpoint.tensor(f"{stem}.bias", shape[:1]) if has_bias else None,
        }
    )
    return layer


def _setting(checkpoint: MappedCheckpoint, name: str, kind: type) -> Any:
    if name.endswith(".group_size") and checkpoint.values.get(name, 0) is None:
        return None  # a whole row or column
    value = checkpoint.value(name)
    try:
        return decode_safetensor_type(value, kind) if isinstance(value, torch.Tensor) else value
    except (RuntimeError, TypeError, ValueError) as error:
        raise checkpoint.misshapen(name) from error


def _codes(
    checkpoint: MappedCheckpoint, name: str, packing: str, grid: tuple[int, int]
) -> torch.Tensor:
    """The grid's rows are cut into slabs, which share each word. The words may pose as floats."""
    word, codes = Quantizer.unpack_view_dtype[packing], checkpoint.value(name)
    slabs = 8 * word.itemsize // int(packing[0])
    checkpoint.values[name] = codes.detach().view(word) if codes.is_floating_point() else codes
    return checkpoint.tensor(name, (math.ceil(grid[0] / slabs), grid[1]))


def _statistic(
    checkpoint: MappedCheckpoint, stem: str, name: str, shape: tuple[int, int], dtype: torch.dtype
) -> dict[str, Any]:
    """The settings that hold the zeros or the scales, which old files may quantise in turn."""
    is_quantised = bool(checkpoint.values.get(f"{stem}.quant_{name}"))
    key = f"{name}_q" if is_quantised else name
    if (both := checkpoint.values.get(f"{stem}.zero_scale")) is not None:
        checkpoint.values[f"{stem}.{key}"] = both[STATISTICS.index(name)]
    if not is_quantised:
        return {f"quant_{name}": False, key: checkpoint.tensor(f"{stem}.{key}", shape)}
    codes = checkpoint.value(f"{stem}.{key}")
    inner = checkpoint.value(f"{stem}.meta_{name}") | {"compute_dtype": dtype}
    if inner["shape"] != shape or codes.numel() != math.prod(shape):  # they have a byte each
        raise checkpoint.misshapen(f"{stem}.{key}")
    return {f"quant_{name}": True, key: codes, f"meta_{name}": inner}
