"""Loads a model with ExLlamaV2, with its cache and adapter, onto the planned GPUs."""

from pathlib import Path

import torch
from exllamav2.cache import (
    ExLlamaV2Cache,
    ExLlamaV2Cache_8bit,
    ExLlamaV2Cache_Q4,
    ExLlamaV2Cache_Q8,
    ExLlamaV2CacheBase,
)
from exllamav2.config import ExLlamaV2Config
from exllamav2.embedding import ExLlamaV2Embedding
from exllamav2.ext import ext_c
from exllamav2.linear import ExLlamaV2Linear
from exllamav2.model import ExLlamaV2

from loaders.engines.exl_config import ModelConfig, autosplit_failures, planned_gpus
from loaders.engines.exllamav2.adapter import load_adapter
from loaders.engines.exllamav2.attention import replace_attention
from loaders.engines.exllamav2.config import mend_rope, read_config
from loaders.engines.exllamav2.tensors import check_tensors, open_checkpoint
from loaders.errors import LoadstoneError
from loaders.protocol import Load
from loaders.runtime.engine import Report


class Model:
    def __init__(self, request: Load, report: Report) -> None:
        stated = ModelConfig(request)
        config = read_config(stated, request)
        checkpoint = open_checkpoint(stated.folder, config)
        self._model = model = _Placed(config, planned_gpus(request, config.num_hidden_layers))
        check_tensors(model, checkpoint, stated)
        config.max_dq_size = _largest_projection(model)
        self.cache = _new_cache(model, request.cache_type)
        is_fused = request.settings.get("flash_attention") == "on"
        replace_attention(model, self.cache, stated, is_fused=is_fused)

        def progress(done: int, total: int) -> None:
            report("Loading weights", done / total)

        if request.settings.get("autosplit") == "on":
            with autosplit_failures():
                model.load_autosplit(self.cache, last_id_only=True, callback=progress)
        else:
            model.load(callback=progress)
            self.cache.update_cache_tensors()
        mend_rope(model, stated)
        lora = request.settings.get("lora")
        self._adapters = [load_adapter(model, Path(lora), checkpoint)] if lora else None
        self.vocabulary_size = int(config.vocab_size)

    def forward(self, ids: torch.Tensor, *, logits: bool, last_only: bool) -> torch.Tensor:
        rows: torch.Tensor = self._model.forward(
            ids,
            self.cache,
            preprocess_only=not logits,
            last_id_only=last_only,
            loras=self._adapters,
        )
        return rows


class _Placed(ExLlamaV2):  # type: ignore[misc]
    """The library splits by gigabytes, without the cache. The plan has already split by layers."""

    def __init__(self, config: ExLlamaV2Config, gpus: list[int]) -> None:
        super().__init__(config)
        self._gpus = gpus

    def set_device_map(self, allocation: list[float], embed_cpu: bool = True) -> list[float]:
        scratch = [0] * (self._gpus[-1] + 1)
        for index, module in enumerate(self.modules):
            layer = -1 if index >= self.head_layer_idx - 1 else getattr(module, "layer_idx", 0)
            gpu = self._gpus[layer]
            module.set_device_idx(-1 if isinstance(module, ExLlamaV2Embedding) else gpu)
            scratch[gpu] = max(scratch[gpu], module.scratch_space_fixed())
        self.create_device_context(scratch)
        self.set_cache_map()
        return []


def _largest_projection(model: ExLlamaV2) -> int:
    """Room to unpack it, in steps of 128 rows. The default has room for the output layer: 1 GB."""
    return max(
        int((part.in_features + 127) * part.out_features)
        for module in model.modules
        for part in module.submodules
        if isinstance(part, ExLlamaV2Linear)
    )


def _new_cache(model: ExLlamaV2, cache_type: str) -> ExLlamaV2CacheBase:
    config = model.config
    # q8 and q4 rotate 64 numbers together, which must not be two tokens'.
    if cache_type in ("q8", "q4") and config.num_key_value_heads * config.head_dim % 64:
        message = f"This model's keys are too narrow for a {cache_type} cache. Use f16 or fp8."
        raise LoadstoneError(message, "cache_unsupported")
    # They also work on up to 8 tokens at once, and would write past the end of an odd length.
    length = config.max_seq_len + -config.max_seq_len % 8
    kinds = {
        "f16": lambda: ExLlamaV2Cache(model, max_seq_len=length, lazy=True),
        "fp8": lambda: ExLlamaV2Cache_8bit(model, max_seq_len=length, lazy=True),
        "q8": lambda: ExLlamaV2Cache_Q8(model, max_seq_len=length, lazy=True),
        "q4": lambda: ExLlamaV2Cache_Q4(model, max_seq_len=length, lazy=True),
    }
    return kinds[cache_type]()


def normalised(rows: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(rows)
    ext_c.rms_norm(rows, torch.ones_like(rows[0]), result, 1e-6)
    return result
