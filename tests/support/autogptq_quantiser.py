"""Rounds to the nearest code, then packs and saves with AutoGPTQ. It runs in that environment."""

from pathlib import Path

import torch
import transformers
from auto_gptq import BaseQuantizeConfig
from auto_gptq.modeling._utils import find_layers, pack_model
from auto_gptq.modeling.auto import GPTQ_CAUSAL_LM_MODEL_MAP
from auto_gptq.quantization import Quantizer
from safetensors.torch import save_file
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from loaders.engines.transformers_4 import read_config


def write(source, folder, bits=4, group_size=32, act_order=False):
    config = read_config(Path(source), ROPE_INIT_FUNCTIONS)
    model = transformers.AutoModelForCausalLM.from_pretrained(source, config=config)
    wrapper = GPTQ_CAUSAL_LM_MODEL_MAP[config.model_type]
    endings = tuple(name for names in wrapper.inside_layer_modules for name in names)
    layers = {name: layer for name, layer in find_layers(model).items() if name.endswith(endings)}
    rounded = {name: _round(layer, bits, group_size, act_order) for name, layer in layers.items()}
    weights = {f"{name}.weight": layer.weight.data.clone() for name, layer in layers.items()}
    save_file(weights, Path(folder).with_name("dequantised.safetensors"))
    pack_model(model, rounded, bits, group_size, desc_act=act_order)
    settings = BaseQuantizeConfig(bits, group_size, desc_act=act_order)
    wrapper(model, True, settings).save_quantized(folder)


def _round(layer, bits, group_size, act_order):
    """Changes the layer's weights, and returns what `pack_model` takes for it."""
    weight = layer.weight.data if isinstance(layer, torch.nn.Linear) else layer.weight.data.T
    inputs = weight.shape[1]
    order = weight.norm(dim=0).argsort() if act_order else torch.arange(inputs)
    groups = (order.argsort() // (group_size if group_size > 0 else inputs)).int()
    quantiser, scales, zeros = Quantizer(), [], []
    quantiser.configure(bits, perchannel=True, sym=True)
    for group in groups.unique():
        quantiser.find_params(weight[:, groups == group], weight=True)
        weight[:, groups == group] = quantiser.quantize(weight[:, groups == group])
        scales.append(quantiser.scale)
        zeros.append(quantiser.zero)
    return quantiser, torch.cat(scales, 1), torch.cat(zeros, 1), groups
