"""Chooses AutoGPTQ's layer for each packed one, from its tensors alone."""

import math
from typing import Any

import torch
from auto_gptq.modeling._utils import find_layers
from auto_gptq.nn_modules.qlinear import qlinear_cuda, qlinear_cuda_old
from auto_gptq.utils.modeling_utils import recurse_setattr
from torch import Tensor

from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.transformers.checkpoint import unsupported
from loaders.model_folder import check_group_indices, damaged, says_act_order

PARTS = ("qweight", "qzeros", "scales")
BITS = (2, 3, 4, 8)


def pack_layers(model: Any, checkpoint: MappedCheckpoint, *, in_fp16: bool) -> None:
    """Leaves the new layers empty. Gives the checkpoint the `g_idx` that old files go without."""
    if earliest := checkpoint.stems(".zeros"):
        raise unsupported(f"AutoGPTQ does not read a layout as old as that of {earliest[0]}.zeros.")
    check_group_indices(checkpoint.folder, checkpoint.values)
    has_indices = bool(checkpoint.stems(".g_idx"))
    for stem, plain in find_layers(model).items():
        if any(f"{stem}.{part}" in checkpoint.values for part in PARTS):
            shape = plain.weight.shape  # GPT-2's Conv1D holds it the other way round
            inputs, outputs = reversed(shape) if isinstance(plain, torch.nn.Linear) else shape
            bits = _bits(checkpoint, f"{stem}.qweight", inputs)
            groups = _groups(checkpoint, stem, inputs, has_indices)
            checkpoint.values[f"{stem}.g_idx"] = groups
            size = int(groups.bincount().max())
            # AutoGPTQ writes a bias for every layer, mostly of zeros.
            has_bias = plain.bias is not None or checkpoint.values.get(f"{stem}.bias") is not None
            sizes, options = (bits, size, inputs, outputs, has_bias), {"weight_dtype": model.dtype}
            if inputs % size == 0 and groups.equal(_in_order(inputs, size)):
                layer = qlinear_cuda_old.QuantLinear(*sizes, use_cuda_fp16=in_fp16, **options)
            else:  # slower, but it looks up each row's group
                layer = qlinear_cuda.QuantLinear(*sizes, **options)
            if bits == 8:  # those kernels cut each zero point to four bits
                layer.autogptq_cuda_available = False
            recurse_setattr(model, stem, layer.to("meta"))


def _bits(checkpoint: MappedCheckpoint, name: str, inputs: int) -> int:
    packed = checkpoint.value(name)
    if packed.dtype != torch.int32:
        raise unsupported(f"AutoGPTQ reads only words of 32 bits, and {name} is {packed.dtype}.")
    for bits in BITS:
        if packed.shape[:1] == (inputs // 32 * bits,):
            return bits
    raise checkpoint.misshapen(name)


def _groups(checkpoint: MappedCheckpoint, stem: str, inputs: int, has_indices: bool) -> Tensor:
    """Each row's group. Some old writers left it all zero, and older ones left it out."""
    if has_indices and (groups := checkpoint.tensor(f"{stem}.g_idx", [inputs]).int()).any():
        size = int(groups.unique(return_counts=True)[1].max())
        if not groups.sort().values.equal(_in_order(inputs, size)):
            raise damaged(checkpoint.folder, f"has groups that cannot be in {stem}.g_idx")
        return groups
    count = checkpoint.value(f"{stem}.scales").shape[:1]
    if count != (1,) and says_act_order(checkpoint.folder):
        raise damaged(checkpoint.folder, f"has act-order, but only zeros in {stem}.g_idx")
    for size in (inputs, *(2**power for power in range(1, 14))):
        if count == (math.ceil(inputs / size),):
            return _in_order(inputs, size)
    raise checkpoint.misshapen(f"{stem}.scales")


def _in_order(inputs: int, size: int) -> Tensor:
    return torch.arange(inputs, dtype=torch.int32) // size
