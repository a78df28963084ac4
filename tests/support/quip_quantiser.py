"""Rounds a tiny Llama with QuIP#'s codebooks, uncalibrated. It runs in the user's installation."""

from pathlib import Path

import torch
from lib import codebook
from lib.utils import MODEL_VERSION, matmul_hadU, matmul_hadUt
from safetensors.torch import load_file, save_file

from loaders.engines.transformers_4 import read_config

FUSED = {
    "self_attn.qkv_proj": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "self_attn.o_proj": ("self_attn.o_proj",),
    "mlp.upgate_proj": ("mlp.up_proj", "mlp.gate_proj"),
    "mlp.down_proj": ("mlp.down_proj",),
}


def write(source, folder, name="E8P12"):
    torch.manual_seed(0)
    config, book = read_config(Path(source), ["linear"]), codebook.get_codebook(name)
    tensors, weights = load_file(Path(source, "model.safetensors")), {}
    for layer in (f"model.layers.{number}" for number in range(config.num_hidden_layers)):
        for fused, parts in FUSED.items():
            plain = {key: tensors.pop(key) for key in (f"{layer}.{part}.weight" for part in parts)}
            packed, rounded = _round(torch.cat(list(plain.values())), book)
            packed["codebook_id"] = torch.tensor(codebook.get_id(name))
            packed |= {"fuse_scales": torch.ones(len(parts))} if len(parts) > 1 else {}
            tensors |= {f"{layer}.{fused}.{key}": values for key, values in packed.items()}
            weights |= zip(
                plain, rounded.split([len(each) for each in plain.values()]), strict=True
            )
    tensors = {k: v.half() if v.is_floating_point() else v for k, v in tensors.items()}
    save_file(tensors, Path(folder, "model.safetensors"), {"format": "pt"})
    weights = {key: values.contiguous().clone() for key, values in weights.items()}
    save_file(weights, Path(folder).with_name("dequantised.safetensors"))
    config.quip_params = {"codebook": name, "codebook_version": book.version, "codesz": book.codesz}
    config.quip_params |= {"idx_dtype": str(book.idx_dtype), "packsz": book.packsz, "lora_rank": 0}
    config.quip_params |= {"rescale_WH": False, "model_version": MODEL_VERSION}
    config.save_pretrained(folder)


def _round(weight, book):
    """The layer's tensors, and the weight that they stand for."""
    outputs, inputs = (torch.randn(size).sign() for size in weight.shape)
    turned = matmul_hadUt(matmul_hadUt((weight.T * outputs).contiguous()).T.contiguous() * inputs)
    scale = (turned.square().mean().sqrt() / book.opt_scale).half().float()
    points, codes = book.quantize((turned / scale).reshape(-1, book.codesz))
    back = matmul_hadU(points.view(weight.shape) * scale) * inputs
    packed = {"SU": inputs, "SV": outputs, "Wscale": scale}
    packed["Qidxs"] = book.maybe_pack_idxs(codes.view(len(weight), -1))
    return packed, (matmul_hadU(back.T.contiguous()) * outputs).T
