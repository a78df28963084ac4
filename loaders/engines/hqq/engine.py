"""HQQ's layers in a model of Transformers, which no longer reads them itself.

HQQ's `from_quantized` is not used: that reads only qmodel.pt, and checks no tensor.
"""

from pathlib import Path
from typing import Any

import accelerate
import torch
import transformers

from loaders.engines.hqq.layers import read_layer
from loaders.engines.hqq.layout import match_layout
from loaders.engines.mapped_checkpoint import MappedCheckpoint, Places
from loaders.engines.transformers import rope
from loaders.engines.transformers.devices import device_map, device_of
from loaders.engines.transformers.engine import engine_for
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers.weights import check_context, read_config
from loaders.protocol import Load
from loaders.runtime.engine import Engine, Report


def open_engine(request: Load, report: Report) -> Engine:
    torch.set_num_threads(request.threads)
    folder, dtype = Path(request.path), getattr(torch, request.settings.get("dtype", "float32"))
    config, tokenizer = read_config(folder), Tokenizer(folder)
    check_context(config.get_text_config(), request.ctx_size)
    rope.scale(config.get_text_config(), request.ctx_size, request.settings)
    places = device_map(config, request)
    with accelerate.init_empty_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=dtype, trust_remote_code=False
        )
    _load(model, MappedCheckpoint(folder), places, report)
    accelerate.dispatch_model(model, places, skip_keys=model._skip_keys_device_placement)
    return engine_for(model.eval(), tokenizer, request)


def _load(model: Any, checkpoint: MappedCheckpoint, places: Places, report: Report) -> None:
    layers, dtype = {}, model.dtype
    for stem, plain in match_layout(model, checkpoint).items():
        layer = read_layer(checkpoint, stem, plain, dtype, device_of(stem, places))
        if type(plain).__name__ in ("Linear", "FalconLinear"):
            layers[stem] = layer
        else:  # a router, which has since become more than a linear layer
            checkpoint.values[f"{stem}.weight"] = layer.dequantize()
    checkpoint.fill(model, places, report, skip=layers)
    for stem, layer in layers.items():
        model.set_submodule(stem, layer)
