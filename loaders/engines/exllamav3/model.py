"""Loads a model with ExLlamaV3, with its cache, onto the planned GPUs."""

from typing import Any

import numpy as np
import safetensors.numpy
import torch
from exllamav3.architecture.architectures import get_architectures
from exllamav3.cache.cache import Cache
from exllamav3.cache.quant import CacheLayer_quant
from exllamav3.ext import exllamav3_ext
from exllamav3.model.config import Config
from exllamav3.model.model import Model
from exllamav3.modules.attn import Attention
from exllamav3.modules.module import Module
from exllamav3.modules.rmsnorm import RMSNorm
from exllamav3.util.tensor import g_tensor_cache

from loaders.engines.exl_checkpoint import Checkpoint
from loaders.engines.exl_config import ModelConfig, autosplit_failures, planned_gpus, refuse_any
from loaders.engines.exllamav3.memory import SLOTS, cache_tokens
from loaders.engines.exllamav3.tensors import check_tensors
from loaders.memory import BATCH_LIMIT
from loaders.protocol import Load
from loaders.runtime.engine import Report

ROPE_TYPES = ("default", "linear", "llama3", "yarn", "longrope", "su", "mrope", "proportional")


@torch.inference_mode()
def load_model(request: Load, report: Report) -> tuple[Model, Cache]:
    stated = ModelConfig(request)
    config = _read_config(stated, Checkpoint(stated.folder))
    config.override_dynamic_seq_len(request.ctx_size)  # LongRoPE's choice of factors
    # Sliding-window layers then use the paged cache, which can be cut back, as the plan counted.
    layout_options: dict[str, Any] = {"swa_full": True}
    model: Model = Model.from_config(config, **layout_options)
    _mend_names(model)
    check_tensors(model, stated.folder)
    _mend_windows(model, stated)
    cache = _new_cache(model, request)
    if request.settings.get("autosplit") == "on":
        with autosplit_failures():
            for done, total in model.load_gen(max_chunk_size=BATCH_LIMIT, max_batch_size=SLOTS):
                report("Loading weights", done / total)
    else:
        _load_as_planned(model, request, report)
    return model, cache


def _read_config(stated: ModelConfig, checkpoint: Checkpoint) -> Config:
    if stated.rope["rope_type"] == "dynamic":
        stated.settle_rope()
    name, rope = (stated.values.get("architectures") or ["unnamed"])[0], stated.rope
    refuse_any(
        {
            f"{name} architecture": name not in get_architectures(),
            f"{rope['rope_type']} RoPE scaling": rope["rope_type"] not in ROPE_TYPES,
        }
    )
    original = rope.get("original_max_position_embeddings")
    if rope["rope_type"] == "yarn" and original and "factor" in rope:
        # It takes their ratio for the factor, and so would not scale Qwen's at all.
        stated.text["max_position_embeddings"] = round(original * rope["factor"])
    if "num_local_experts" in stated.text:  # Transformers 5's name for it
        stated.text.setdefault("num_experts", stated.text["num_local_experts"])
    with stated.staged() as folder:
        # Some architectures tell their layout by the tensors' names, while the config is read.
        names = dict.fromkeys(checkpoint.places, np.zeros(1, np.float16))
        safetensors.numpy.save_file(names, folder / "names.safetensors")
        config: Config = Config.from_directory(str(folder))
    for file in checkpoint.files:
        config.stc.add_tensor_files(str(file), warn_if_override=False)
    return config


def _mend_names(model: Model) -> None:
    """It puts a dot before each of the text-only Gemma 3's, and so finds none of its tensors."""
    parts: list[Module] = list(model)
    for part in parts:
        if part.key.startswith("."):
            part.key, part.alt_key = part.key[1:], part.alt_key and part.alt_key[1:]
            if isinstance(part, RMSNorm):
                part.tensor_key = part.tensor_key[1:]


def _mend_windows(model: Model, stated: ModelConfig) -> None:
    """It overlooks the windows of Mistral, Phi-3, Qwen and Gemma 2, and widens others by one."""
    for layer in model.get_cache_layers():
        if isinstance(layer, Attention) and (window := stated.window(layer.layer_idx)):
            layer.sliding_window = window - 1  # it counts only the earlier tokens


def _new_cache(model: Model, request: Load) -> Cache:
    bits = {"q8": 8, "q4": 4}.get(request.cache_type)
    options: dict[str, Any] = {"layer_type": CacheLayer_quant, "k_bits": bits, "v_bits": bits}
    tokens = cache_tokens(request.ctx_size)
    return Cache(model, tokens, max_batch_size=SLOTS, **(options if bits else {}))


def _load_as_planned(model: Model, request: Load, report: Report) -> None:
    """As the library loads onto one GPU. Onto several, it can split only by gigabytes."""
    modules: list[Module] = model.modules
    files = model.config.stc
    gpus = planned_gpus(request, 1 + max(module.layer_idx or 0 for module in modules))
    gpu = gpus[0]
    for index, module in enumerate(modules):
        report("Loading weights", index / len(modules))
        if index >= len(modules) - 2:  # the last norm, and the output layer
            gpu = gpus[-1]
        elif module.layer_idx in range(len(gpus)):
            gpu = gpus[module.layer_idx]
        if is_deferred := module.can_defer_load():
            files.begin_deferred_load()
        module.load(torch.device("cpu" if module.caps.get("prefer_cpu") else f"cuda:{gpu}"))
        if is_deferred:
            files.end_deferred_load()
    files.close()
    g_tensor_cache.drop_all()
    torch.cuda.empty_cache()


def normalised(rows: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(rows)
    exllamav3_ext.rms_norm(rows, torch.ones_like(rows[0]), result, 1e-6, 0.0, 1.0, False, False)
    return result
