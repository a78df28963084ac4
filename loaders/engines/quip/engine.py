"""QuIP#'s own Llama, from the user's installation, whose folder is on the path.

Its `model_from_hf_path` is not used: that leaves missing tensors at their first values, and
places the layers by itself.
"""

import importlib
from pathlib import Path
from typing import Any

import accelerate
import torch
from torch.nn.modules.module import register_module_buffer_registration_hook

from loaders.engines.mapped_checkpoint import MappedCheckpoint
from loaders.engines.transformers.checkpoint import unsupported
from loaders.engines.transformers.devices import device_map
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers_4 import Transformers4Engine, read_config
from loaders.protocol import Load
from loaders.runtime.engine import Report

ROPE_TYPES = ("linear", "dynamic")


def open_engine(request: Load, report: Report) -> Transformers4Engine:
    torch.set_num_threads(request.threads)
    folder = Path(request.path)
    config = read_config(folder, ROPE_TYPES, request)
    tokenizer, checkpoint = Tokenizer(folder), MappedCheckpoint(folder)
    report("Starting QuIP#", None)  # importing it works out its codebooks
    _check_parameters(getattr(config, "quip_params", {}))
    places, model = device_map(config, request), empty_model(config)
    checkpoint.fill(model, places, report)
    accelerate.dispatch_model(model, places, skip_keys=model._skip_keys_device_placement)
    return Transformers4Engine(model, tokenizer, request)


def empty_model(config: Any) -> Any:
    def keep_empty(module: Any, name: str, buffer: Any) -> Any:
        """Of the buffers, only the codes are large. Its Hadamard matrices are in no file."""
        return buffer.to("meta") if name == "Qidxs" else None

    llama = importlib.import_module("model.llama").LlamaForCausalLM
    with accelerate.init_empty_weights(), register_module_buffer_registration_hook(keep_empty):
        return llama._from_config(config, torch_dtype=torch.float16, attn_implementation="sdpa")


def _check_parameters(parameters: dict[str, Any]) -> None:
    """It has dropped much that its early models use, and would fail without saying what."""
    known = importlib.import_module("lib.codebook").codebook_id
    layout = importlib.import_module("lib.utils.model_version").MODEL_VERSION
    name = parameters.get("codebook")
    if name not in known:
        lack = f"the {name} codebook"
    elif parameters.get("codebook_version", 0) != known[name][1](inference=True).version:
        lack = f"version {parameters.get('codebook_version', 0)} of the {name} codebook"
    elif parameters.get("model_version", 0) != layout:
        lack = f"model_version {parameters.get('model_version', 0)}"
    elif parameters.get("lora_rank"):
        lack = "a lora_rank above 0"
    else:
        return
    raise unsupported(f"Your QuIP# does not support {lack}. Get a later copy of the model.")
