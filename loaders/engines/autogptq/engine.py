"""AutoGPTQ's layers in a model of Transformers 4.

Its `from_quantized` is not used: that leaves a tied embedding and any missing tensor random,
trusts the JSON files over the tensors, and knows only a few names for the weights' file.
"""

from pathlib import Path

import accelerate
import torch
import transformers
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from loaders.engines.autogptq.layers import pack_layers
from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.transformers.devices import device_map
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers_4 import Transformers4Engine, read_config
from loaders.protocol import Load
from loaders.runtime.engine import Report


def open_engine(request: Load, report: Report) -> Transformers4Engine:
    torch.set_num_threads(request.threads)
    folder, dtype = Path(request.path), getattr(torch, request.settings.get("dtype", "float32"))
    config = read_config(folder, ROPE_INIT_FUNCTIONS, request)
    tokenizer, checkpoint = Tokenizer(folder), MappedCheckpoint(folder)
    places = device_map(config, request)
    with accelerate.init_empty_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            config, torch_dtype=dtype, trust_remote_code=False
        )
    in_fp16 = dtype == torch.float16 and request.settings.get("fp16_kernels") == "on"
    pack_layers(model, checkpoint, in_fp16=in_fp16)
    checkpoint.fill(model, places, report)
    accelerate.dispatch_model(model, places, skip_keys=model._skip_keys_device_placement)
    return Transformers4Engine(model, tokenizer, request)
