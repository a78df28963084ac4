"""The half of `hqq_models.py` that runs in HQQ's environment."""

import shutil
from pathlib import Path

import torch
import transformers
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
from hqq.models.hf.base import AutoHQQHFModel
from safetensors.torch import load_file, save_file


def write(source, folder, *, form, dtype, **scheme):
    folder, dtype = Path(folder), getattr(torch, dtype)
    if form == "experts":
        layers = _write_by_name(Path(source), folder, dtype, scheme)
    else:
        layers = _write_model(source, folder, dtype, scheme, form)
    weights = {f"{name}.weight": layer.dequantize().float() for name, layer in layers.items()}
    save_file(weights, folder.with_name("dequantised.safetensors"))


def _write_by_name(source, folder, dtype, scheme):
    """The source's file still has the modules of Transformers 4."""
    layers, modules = {}, {}
    for name, values in load_file(source / "model.safetensors").items():
        stem, _, part = name.rpartition(".")
        if ".layers." in name and values.ndim == 2:
            settings = BaseQuantizeConfig(**scheme)
            layer = layers[stem] = HQQLinear.from_weights(values, None, settings, dtype, "cpu")
            layer.encoded_state_dict = False
            modules.setdefault(stem, {}).update(layer.state_dict())
        else:
            modules.setdefault(stem, {})[part] = values.to(dtype)
    shutil.copyfile(source / "config.json", folder / "config.json")
    AutoHQQHFModel.save_weights(modules, str(folder))
    return layers


def _write_model(source, folder, dtype, scheme, form):
    model = transformers.AutoModelForCausalLM.from_pretrained(source, dtype=dtype)
    AutoHQQHFModel.quantize_model(model, BaseQuantizeConfig(**scheme), dtype, "cpu")
    layers = {name: layer for name, layer in model.named_modules() if isinstance(layer, HQQLinear)}
    if form == "safetensors":
        _save_safetensors(model, folder, BaseQuantizeConfig(**scheme))
    elif form == "old-pickle":
        _save_old_pickle(model, folder, layers, scheme)
    else:
        AutoHQQHFModel.save_quantized(model, str(folder))
    return layers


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
