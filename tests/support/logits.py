"""Compares the transformers loader with Transformers itself, run on weights decoded beforehand."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
import transformers

from loaders.model_folder import read_json
from loaders.runtime.engine import Run
from tests.support import packers
from tests.support.engines import open_engine
from tests.support.quantised import dequantised, read_tensors

TOKENS = [n * n % 499 for n in range(5, 21)]


def logits(folder, ctx_size=512, threads=1, tokens=TOKENS, **settings):
    """A prompt and then single tokens, since formats have a kernel for each."""
    engine = open_engine("transformers", folder, ctx_size, threads, settings=settings)
    chunks = [tokens[:-2], tokens[-2:-1], tokens[-1:]]
    return np.concatenate([engine.forward([Run(0, chunk, len(chunk))])[0] for chunk in chunks])


def error_of(rows, reference, tokens=TOKENS):
    """`reference` is an unquantised model, or its folder."""
    if isinstance(reference, Path):
        reference = plain_model(reference)
    with torch.no_grad():
        expected = reference(torch.tensor([tokens])).logits[0].numpy()
    return np.abs(rows - expected).mean(axis=1).max() / expected.std()


def plain_model(folder, **options):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, use_kernels=False, output_loading_info=True, **options
    )
    assert not found["missing_keys"]
    return model


def rewrite(folder, changes):
    """None removes a tensor."""
    tensors = read_tensors(folder) | changes
    kept = {name: v.contiguous().clone() for name, v in tensors.items() if v is not None}
    safetensors.torch.save_file(kept, folder / "model.safetensors", {"format": "pt"})


def plain_copy(folder):
    """Beside the folder, with every quantised matrix decoded."""
    settings = read_json(folder / "config.json").get("quantization_config") or {}
    tensors = read_tensors(folder)
    if settings.get("quant_method") in packers.DECODERS:
        weights = dequantised(folder)
    else:
        found = [(name, end) for name in tensors for end in _DECODERS if name.endswith(end)]
        stems = {name.removesuffix(end): _DECODERS[end] for name, end in found}
        weights = {f"{s}weight": decode(_parts(tensors, s)) for s, decode in stems.items()}
    stems = tuple(name.removesuffix("weight") for name in weights)
    packed = [name for name in tensors if name.startswith(stems) and not name.endswith(".bias")]
    copy = shutil.copytree(folder, Path(tempfile.mkdtemp(dir=folder.parent), "plain"))
    rewrite(copy, dict.fromkeys(packed) | weights)
    config = read_json(copy / "config.json")
    config.pop("quantization_config", None)
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def _parts(tensors, stem):
    return {name[len(stem) :]: values for name, values in tensors.items() if name.startswith(stem)}


def _in_4_bits(parts):
    import bitsandbytes.functional as bnb

    codes = parts.pop("weight")
    return bnb.dequantize_4bit(codes, bnb.QuantState.from_dict(parts, "cpu")).float()


def _in_blocks(parts):
    return parts["weight"].float() * torch.kron(parts["weight_scale_inv"], torch.ones(32, 32))


def _in_groups(parts):
    if "weight" in parts:
        return parts["weight"].float() * parts["weight_scale"]
    codes, scales = _nibbles(parts["weight_packed"]), parts["weight_scale"]
    groups = parts.get("weight_g_idx", torch.arange(codes.shape[1]) // 32)
    is_symmetric = "weight_zero_point" not in parts
    zeros = 8 if is_symmetric else _nibbles(parts["weight_zero_point"].T).T[:, groups]
    return (codes - zeros) * scales[:, groups]


def _nibbles(words):
    return ((words[..., None] >> torch.arange(0, 32, 4)) & 15).flatten(-2)


_DECODERS = {
    "weight.absmax": _in_4_bits,
    "SCB": lambda parts: parts["weight"] * parts["SCB"][:, None] / 127,
    "weight_scale_inv": _in_blocks,
    "weight_scale": _in_groups,
}
