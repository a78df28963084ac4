"""Loads a model and its adapter, and makes the context that they run in."""

import os
import re
from typing import Any

import llama_cpp as llama

from loaders.engines.llama_cpp.log import Log
from loaders.engines.llama_cpp.mapping import should_map
from loaders.engines.llama_cpp.placement import place_layers
from loaders.errors import LoadstoneError
from loaders.memory import BATCH_LIMIT, SLOTS
from loaders.protocol import Load
from loaders.runtime.engine import Report

_NO_CELL_LISTS = "LLAMA_KV_ROWS_DISABLE"
_CACHE_TYPES = {"f16": llama.GGML_TYPE_F16, "q8": llama.GGML_TYPE_Q8_0, "q4": llama.GGML_TYPE_Q4_0}


def load_model(request: Load, report: Report, log: Log) -> Any:
    def progress(fraction: float, _: object) -> bool:
        report("Loading weights", fraction)
        return True

    params = llama.llama_model_default_params()
    _alive = place_layers(params, request)
    if not should_map(request):
        params.load_mode = llama.LLAMA_LOAD_MODE_NONE
    params.progress_callback = llama.llama_progress_callback(progress)
    model = llama.llama_model_load_from_file(os.fsencode(request.path), params)
    if not model:
        raise log.failure("load the model")
    if llama.llama_model_has_encoder(model):
        raise LoadstoneError("Encoder models cannot chat.", "model_unsupported")
    return model


def load_adapter(model: Any, path: str, log: Log) -> Any:
    adapter = llama.llama_adapter_lora_init(model, os.fsencode(path))
    if not adapter:
        failure = log.failure(f"apply the LoRA adapter {path}")
        cause = re.sub(r"llama_adapter\w+: failed to apply lora adapter: ", "", str(failure))
        raise LoadstoneError(f"{cause}. Use one that was made for this model.", failure.code)
    if llama.llama_adapter_get_alora_n_invocation_tokens(adapter):
        message = f"{path} is an activated LoRA, which is not supported. Use a plain one."
        raise LoadstoneError(message, "model_unsupported")
    return adapter


def has_flash_attention(request: Load) -> bool:
    return request.settings.get("flash_attention") != "off"


def splits_cache(request: Load) -> bool:
    """Whether each thread attends to a part of the cache, which then stays close to its core.

    That makes a long chat quicker, but llama.cpp does it only where it keeps no list of each slot's
    cells. Its sums then depend on where those lie.
    """
    is_able = has_flash_attention(request) and request.cache_type == "f16" and request.threads > 1
    return is_able and not (request.gpu_layers or request.deterministic)


def open_context(model: Any, request: Load, log: Log) -> Any:
    if splits_cache(request):
        os.environ[_NO_CELL_LISTS] = "1"
    else:
        os.environ.pop(_NO_CELL_LISTS, None)
    params = llama.llama_context_default_params()
    params.n_ctx = request.ctx_size
    params.n_batch = params.n_ubatch = request.settings.get("batch_size", BATCH_LIMIT)
    params.n_seq_max = SLOTS
    params.kv_unified = True  # the slots share one cache, so a lone request can use all of it
    params.swa_full = False  # a sliding-window layer keeps only its window
    has_flash = has_flash_attention(request)
    if not has_flash:
        params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
    params.type_k = _CACHE_TYPES[request.cache_type]
    params.type_v = _CACHE_TYPES[request.cache_type if has_flash else "f16"]
    params.n_threads = params.n_threads_batch = request.threads
    params.offload_kqv = params.op_offload = bool(request.gpu_layers)
    context = llama.llama_init_from_model(model, params)
    if not context:
        raise log.failure(f"make a context of {request.ctx_size} tokens")
    return context
