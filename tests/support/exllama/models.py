"""Tiny models in ExLlama's formats, with sizes that its real kernels take."""

import shutil

import safetensors.torch
import torch

from tests.support.quantised import dequantised, quantised, read_tensors
from tests.support.tiny import edit_json, tiny_model

SIZES = {"hidden_size": 256, "intermediate_size": 512, "initializer_range": 0.05}
# With 512 numbers to a token, V2's q8 and q4 caches never round a token twice.
WIDE_KEYS = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 128}
HYBRID = {
    "kind": "lfm2",
    "layer_types": ["conv", "full_attention"],
    "block_auto_adjust_ff_dim": False,
}


def plain(scratch, **settings):
    return tiny_model(scratch / "plain", dtype=torch.float16, **SIZES | settings)


def gptq(scratch, packing=None, **settings):
    """Leaves `plain` beside it, with the same weights for Transformers. So does `exl2`."""
    source = plain(scratch, **settings)
    folder = quantised(source, scratch / "gptq", "gptq", **packing or {})
    edit_tensors(source, {name: values.half() for name, values in dequantised(folder).items()})
    return folder


def exl2(scratch, **settings):
    """By the format's definition, since its quantiser needs a GPU. 8 bits, in groups of 32."""
    folder = shutil.copytree(source := plain(scratch, **settings), scratch / "exl2")
    changes, rounded = {}, {}
    for stem, weight in _projections(source):
        order = torch.randperm(weight.shape[1])
        rows = weight.T[order].float().unflatten(0, (-1, 32))
        # A power of two, which the library can divide by 256 in 16 bits without rounding.
        largest = (rows.abs().amax((1, 2)) / 127).log2().ceil().exp2().half()
        steps = (rows.abs().amax(1) / 127 / largest[:, None]).sqrt().mul(16).ceil().clamp(1, 16)
        scales = (steps**2 * largest[:, None] / 256)[:, None]
        codes = (rows / scales).round().clamp(-128, 127)
        groups = [number for group in range(len(rows)) for number in (8, 8 * group)]
        changes |= {
            f"{stem}.weight": None,
            f"{stem}.q_weight": _packed(codes.flatten(0, 1) + 128, 8),
            f"{stem}.q_scale": _packed(steps.T - 1, 4).T,
            f"{stem}.q_scale_max": largest,
            f"{stem}.q_groups": torch.tensor(groups, dtype=torch.int16),
            f"{stem}.q_invperm": order.argsort().int(),
        }
        rounded[f"{stem}.weight"] = (codes * scales).flatten(0, 1)[order.argsort()].T.half()
    edit_tensors(folder, changes)
    edit_tensors(source, rounded)
    edit_json(folder / "config.json", quantization_config={"quant_method": "exl2", "bits": 8.0})
    return folder


def exl3(scratch):
    """Any bits are a valid trellis, and decode to weights of about unit size."""
    folder, changes = plain(scratch), {}
    for stem, weight in _projections(folder):
        outputs, inputs = weight.shape
        tiles = (inputs // 16, outputs // 16, 16 * 4)
        changes |= {
            f"{stem}.weight": None,
            f"{stem}.trellis": torch.randint(-(2**15), 2**15, tiles, dtype=torch.int16),
            f"{stem}.suh": torch.randn(inputs).sign().half() * SIZES["initializer_range"],
            f"{stem}.svh": torch.randn(outputs).sign().half(),
        }
    edit_tensors(folder, changes)
    edit_json(folder / "config.json", quantization_config={"quant_method": "exl3", "bits": 4.0})
    return folder


def edit_tensors(folder, changes, file="model.safetensors"):
    """None removes a tensor."""
    tensors = safetensors.torch.load((folder / file).read_bytes()) | changes
    kept = {name: values.contiguous() for name, values in tensors.items() if values is not None}
    (folder / file).write_bytes(safetensors.torch.save(kept, {"format": "pt"}))


def _projections(folder):
    tensors = read_tensors(folder).items()
    return [(n.removesuffix(".weight"), t) for n, t in tensors if n.endswith("_proj.weight")]


def _packed(codes, bits):
    """Along the first axis, lowest bits first."""
    shifted = codes.long().unflatten(0, (-1, 32 // bits)) << torch.arange(0, 32, bits)[:, None]
    return shifted.sum(1).int()
