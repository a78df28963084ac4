"""llama.cpp through its low-level calls: one context, with a sequence for each slot."""

import ctypes
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import llama_cpp as llama
import numpy as np

from loaders.engines.llama_cpp.metadata import read_key
from loaders.engines.llama_cpp.placement import place_layers
from loaders.engines.llama_cpp.tokenizer import Tokenizer
from loaders.errors import LoadstoneError
from loaders.memory import BATCH_LIMIT, SLOTS
from loaders.protocol import Load
from loaders.repack.notes import CONTEXT_LIMIT_KEY
from loaders.runtime.engine import EngineInfo, Logits, Report, Run
from loaders.runtime.failures import OUT_OF_MEMORY

_CACHE_TYPES = {"f16": llama.GGML_TYPE_F16, "q8": llama.GGML_TYPE_Q8_0, "q4": llama.GGML_TYPE_Q4_0}
_LOG_DEBUG, _LOG_ERROR = 1, 4  # ggml_log_level
_ABORTED = 2  # a status of llama_process


class _Aborted(Exception):
    pass


class _Log:
    """Sends llama.cpp's log to ours, and keeps its errors: its calls only return NULL or a code."""

    def __init__(self) -> None:
        self._errors: list[str] = []
        self._callback = llama.llama_log_callback(self._write)
        llama.llama_log_set(self._callback, ctypes.c_void_p())

    def _write(self, level: int, data: bytes, _: object) -> None:
        text = data.decode(errors="replace")
        if level == _LOG_ERROR:
            self._errors.append(text.strip())
        if level != _LOG_DEBUG:
            sys.stderr.write(text)

    def forget(self) -> None:
        self._errors.clear()

    def failure(self, what: str) -> LoadstoneError:
        cause = self._errors[0] if self._errors else "it gave no reason"
        code = "out_of_memory" if any(map(OUT_OF_MEMORY.search, self._errors)) else "engine_error"
        self._errors.clear()
        return LoadstoneError(f"llama.cpp could not {what}: {cause}", code)


_log: _Log | None = None  # llama.cpp holds one callback for the process, so it must never be freed


class LlamaEngine:
    def __init__(self, request: Load, report: Report, log: _Log) -> None:
        self._log = log
        on_gpu = bool(request.gpu_layers)
        if on_gpu and not llama.llama_supports_gpu_offload():
            raise LoadstoneError("This build of llama.cpp finds no GPU.", "engine_error")
        model = self._load_model(request, report)
        if limit := read_key(model, CONTEXT_LIMIT_KEY):
            request = replace(request, ctx_size=min(request.ctx_size, int(limit)))
        # A context makes room in its graph for the adapters that the model has by then.
        lora = request.settings.get("lora")
        adapter = self._load_adapter(model, lora) if lora else None
        self._window = llama.llama_model_n_swa(model)
        self._tokenizer = Tokenizer(model)
        self.encode, self.token_bytes = self._tokenizer.encode, self._tokenizer.token_bytes
        report("Allocating the cache", None)
        self._context = self._open_context(model, request, on_gpu)
        if adapter:
            adapters = (llama.llama_adapter_lora_p_ctypes * 1)(adapter)
            if llama.llama_set_adapters_lora(self._context, adapters, 1, (ctypes.c_float * 1)(1)):
                raise self._log.failure(f"apply the LoRA adapter {lora}")
        self._memory: Any = llama.llama_get_memory(self._context)
        if not self._memory:
            raise LoadstoneError("This is not a model that writes text.", "model_unsupported")
        self._batch: Any = llama.llama_batch_ext_init(self._context)
        self._lengths = [0] * SLOTS
        stateful = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        self.info = EngineInfo(
            context=request.ctx_size,
            slots=SLOTS,
            batch_limit=llama.llama_n_batch(self._context),
            can_batch=True,
            can_rewind=not stateful and not self._window,
            vocabulary=self._tokenizer.vocabulary,
            cache_type=request.cache_type,
        )

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        llama.llama_batch_ext_clear(self._batch)
        wanted = [self._add_to_batch(run) for run in runs]
        status = llama.llama_process(self._context, llama.LLAMA_PROCESS_TYPE_DECODE, self._batch)
        if status == _ABORTED:
            raise _Aborted
        if status:
            raise self._log.failure("run the model")
        for run in runs:
            self._lengths[run.slot] += len(run.tokens)
        return [self._read_logits(places) for places in wanted]

    def forward_unless(
        self, runs: Sequence[Run], is_unwanted: Callable[[], bool]
    ) -> list[Logits] | None:
        """Only layers on a CPU ask. A cache that forgets could not be put back as it was."""
        if not self.info.can_rewind:
            return self.forward(runs)
        callback = llama.ggml_abort_callback(lambda _: is_unwanted())
        llama.llama_set_abort_callback(self._context, callback, ctypes.c_void_p())
        try:
            return self.forward(runs)
        except _Aborted:
            self._log.forget()
            for run in runs:
                llama.llama_memory_seq_rm(self._memory, run.slot, self._lengths[run.slot], -1)
            return None
        finally:
            never = llama.ggml_abort_callback()
            llama.llama_set_abort_callback(self._context, never, ctypes.c_void_p())

    def save(self, slot: int) -> memoryview | None:
        saved = np.empty(llama.llama_state_seq_get_size(self._context, slot), dtype=np.uint8)
        size = llama.llama_state_seq_get_data(self._context, _pointer(saved), len(saved), slot)
        return saved[:size].data if size else None

    def restore(self, slot: int, saved: memoryview, length: int) -> bool:
        data = np.frombuffer(saved, dtype=np.uint8)
        is_read = llama.llama_state_seq_set_data(self._context, _pointer(data), len(data), slot)
        if is_read and llama.llama_memory_seq_pos_max(self._memory, slot) == length - 1:
            self._lengths[slot] = length
            return True
        self._log.forget()
        self.rewind(slot, 0)
        return False

    def rewind(self, slot: int, length: int) -> int:
        if 0 < self._lengths[slot] <= length:
            return self._lengths[slot]
        # A sliding window that has moved on no longer holds what an earlier token would see.
        oldest_needed = max(0, length - self._window) if self._window else 0
        whole = llama.llama_memory_seq_pos_min(self._memory, slot) <= oldest_needed
        if not (whole and length and llama.llama_memory_seq_rm(self._memory, slot, length, -1)):
            llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
            length = 0
        self._lengths[slot] = length
        return length

    def use_threads(self, count: int) -> None:
        llama.llama_set_n_threads(self._context, count, count)

    def _add_to_batch(self, run: Run) -> list[int]:
        """Returns the places in the batch whose logits are wanted."""
        places = []
        for position, token in enumerate(run.tokens, self._lengths[run.slot]):
            place = llama.llama_batch_ext_add_token(self._batch, run.slot, token)
            if place < 0:
                raise self._log.failure(f"take token {token}")
            pointer: Any = ctypes.byref(llama.llama_pos(position))
            llama.llama_batch_ext_set_pos(self._batch, place, pointer)
            places.append(place)
        wanted = places[len(places) - run.rows :]
        for place in wanted:
            llama.llama_batch_ext_set_output_logits(self._batch, place, True)
        return wanted

    def _read_logits(self, places: list[int]) -> Logits:
        rows = np.empty((len(places), self._tokenizer.size), dtype=np.float32)
        for row, place in zip(rows, places, strict=True):
            source = llama.llama_get_logits_ith(self._context, place)
            ctypes.memmove(row.ctypes.data, source, row.nbytes)
        return rows

    def _load_model(self, request: Load, report: Report) -> Any:
        def progress(fraction: float, _: object) -> bool:
            report("Loading weights", fraction)
            return True

        params = llama.llama_model_default_params()
        _alive = place_layers(params, request)
        params.progress_callback = llama.llama_progress_callback(progress)
        model = llama.llama_model_load_from_file(request.path.encode(), params)
        if not model:
            raise self._log.failure("load the model")
        if llama.llama_model_has_encoder(model):
            raise LoadstoneError("Encoder models cannot chat.", "model_unsupported")
        return model

    def _load_adapter(self, model: Any, path: str) -> Any:
        adapter = llama.llama_adapter_lora_init(model, path.encode())
        if not adapter:
            failure = self._log.failure(f"apply the LoRA adapter {path}")
            cause = re.sub(r"llama_adapter\w+: failed to apply lora adapter: ", "", str(failure))
            raise LoadstoneError(f"{cause}. Use one that was made for this model.", failure.code)
        if llama.llama_adapter_get_alora_n_invocation_tokens(adapter):
            message = f"{path} is an activated LoRA, which is not supported. Use a plain one."
            raise LoadstoneError(message, "model_unsupported")
        return adapter

    def _open_context(self, model: Any, request: Load, on_gpu: bool) -> Any:
        params = llama.llama_context_default_params()
        params.n_ctx = request.ctx_size
        params.n_batch = params.n_ubatch = request.settings.get("batch_size", BATCH_LIMIT)
        params.n_seq_max = SLOTS
        params.kv_unified = True  # the slots share one cache, so a lone request can use all of it
        params.swa_full = False  # a sliding-window layer keeps only its window
        has_flash = request.settings.get("flash_attention") != "off"
        if not has_flash:
            params.flash_attn_type = llama.LLAMA_FLASH_ATTN_TYPE_DISABLED
        params.type_k = _CACHE_TYPES[request.cache_type]
        params.type_v = _CACHE_TYPES[request.cache_type if has_flash else "f16"]
        params.n_threads = params.n_threads_batch = request.threads
        params.offload_kqv = params.op_offload = on_gpu
        context = llama.llama_init_from_model(model, params)
        if not context:
            raise self._log.failure(f"make a context of {request.ctx_size} tokens")
        return context


def _pointer(array: Any) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def open_engine(request: Load, report: Report) -> LlamaEngine:
    global _log
    _log = _log or _Log()
    llama.llama_backend_init()
    return LlamaEngine(request, report, _log)
