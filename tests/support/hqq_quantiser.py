"""The half of `hqq_models.py` that runs in HQQ's environment."""

from pathlib import Path

import torch
import transformers
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
from hqq.models.hf.base import AutoHQQHFModel
from safetensors.torch import save_file


def write(source, folder, *, form, dtype, **scheme):
    folder, dtype = Path(folder), getattr(torch, dtype)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    AutoHQQHFModel.quantize_model(model, BaseQuantizeConfig(**scheme), dtype, "cpu")
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, HQQLinear)}
    if form == "safetensors":
        _save_safetensors(model, folder, BaseQuantizeConfig(**scheme))
    elif form == "old-pickle":
        _save_old_pickle(model, folder, layers, scheme)
    else:
        AutoHQQHFModel.save_quantized(model, str(folder))
    weights = {f"{name}.weight": layer.dequantize().float() for name, layer in layers.items()}
    save_file(weights, folder.parent / "dequantised.safetensors")


def _save_safetensors(model, folder, scheme):
    declared = {"quant_method": "hqq", "quant_config": scheme, "skip_modules": ["lm_head"]}
    model.config.quantization_config = declared
    AutoHQQHFModel.cache_model(model, folder)
    tensors = model.state_dict()
    if model.config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def _save_old_pickle(model, folder, layers, scheme):
    """A layer still quantises its scales and zeros if it is asked directly."""
    weights = AutoHQQHFModel.serialize_weights(model)
    scheme = BaseQuantizeConfig(**scheme, quant_zero=True, quant_scale=True)
    del scheme["offload_meta"]
    scheme["scale_quant_params"]["group_size"] = 32  # its own 128 does not divide a tiny layer
    for name, layer in layers.items():
        weight = layer.dequantize()
        del layer.W_q  # as a parameter, it could not be replaced
        layer.quantize(weight, **scheme)
        weights[name] = {"W_q": layer.W_q, "meta": layer.meta, "bias": layer.bias}
    AutoHQQHFModel.cache_model(model, folder)
    AutoHQQHFModel.save_weights(weights, str(folder))
