"""llama.cpp through its low-level calls: one context, with a sequence for each slot."""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import llama_cpp as llama
import numpy as np

from loaders.engines.llama_cpp import opening
from loaders.engines.llama_cpp.log import Log
from loaders.engines.llama_cpp.metadata import read_key
from loaders.engines.llama_cpp.pieces import Pieces
from loaders.engines.llama_cpp.tokenizer import Tokenizer
from loaders.errors import LoadstoneError
from loaders.memory import SLOTS
from loaders.protocol import Load
from loaders.repack.notes import CONTEXT_LIMIT_KEY
from loaders.runtime.engine import EngineInfo, Logits, Report, Run

_ABORTED = 2  # a status of llama_process


class _Aborted(Exception):
    pass


_log: Log | None = None  # llama.cpp holds one callback for the process, so it must never be freed


class LlamaEngine:
    def __init__(self, request: Load, report: Report, log: Log) -> None:
        self._log = log
        if request.gpu_layers and not llama.llama_supports_gpu_offload():
            raise LoadstoneError("This build of llama.cpp finds no GPU.", "engine_error")
        model = opening.load_model(request, report, log)
        if (limit := read_key(model, CONTEXT_LIMIT_KEY) or "").isdecimal():
            request = replace(request, ctx_size=min(request.ctx_size, int(limit)))
        # A context makes room in its graph for the adapters that the model has by then.
        lora = request.settings.get("lora")
        adapter = opening.load_adapter(model, lora, log) if lora else None
        self._window = llama.llama_model_n_swa(model)
        self._tokenizer = Tokenizer(model)
        self.encode, self.token_bytes = self._tokenizer.encode, self._tokenizer.token_bytes
        report("Allocating the cache", None)
        self._context = opening.open_context(model, request, log)
        if adapter:
            adapters = (llama.llama_adapter_lora_p_ctypes * 1)(adapter)
            if llama.llama_set_adapters_lora(self._context, adapters, 1, (ctypes.c_float * 1)(1)):
                raise self._log.failure(f"apply the LoRA adapter {lora}")
        self._memory: Any = llama.llama_get_memory(self._context)
        if not self._memory:
            raise LoadstoneError("This is not a model that writes text.", "model_unsupported")
        self._batch: Any = llama.llama_batch_ext_init(self._context)
        self._lengths = [0] * SLOTS
        self._pieces, self._has_flash = Pieces(SLOTS), opening.has_flash_attention(request)
        stateful = llama.llama_model_is_recurrent(model) or llama.llama_model_is_hybrid(model)
        self.info = EngineInfo(
            context=request.ctx_size,
            slots=SLOTS,
            batch_limit=llama.llama_n_batch(self._context),
            can_batch=True,
            can_rewind=not stateful and not self._window,
            vocabulary=self._tokenizer.vocabulary,
            cache_type=request.cache_type,
            minds_idle_slots=not self._has_flash or opening.splits_cache(request),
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
            self._pieces.grow(run.slot, len(run.tokens))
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
        if not (self._has_flash or self._pieces.can_save(slot, self._lengths[slot])):
            return None
        saved = np.empty(llama.llama_state_seq_get_size(self._context, slot), dtype=np.uint8)
        size = llama.llama_state_seq_get_data(self._context, _pointer(saved), len(saved), slot)
        return saved[:size].data if size else None

    def restore(self, slot: int, saved: memoryview, length: int) -> bool:
        self.rewind(slot, 0)
        if not (self._has_flash or self._pieces.can_restore(length)):
            return False
        data = np.frombuffer(saved, dtype=np.uint8)
        is_read = llama.llama_state_seq_set_data(self._context, _pointer(data), len(data), slot)
        if is_read and llama.llama_memory_seq_pos_max(self._memory, slot) == length - 1:
            self._lengths[slot] = length
            self._pieces.grow(slot, length)
            return True
        self._log.forget()
        self.rewind(slot, 0)
        return False

    def rewind(self, slot: int, length: int) -> int:
        if 0 < self._lengths[slot] <= length:
            return self._lengths[slot]
        length = min(length, self._lengths[slot])
        # A sliding window that has moved on no longer holds what an earlier token would see.
        oldest_needed = max(0, length - self._window) if self._window else 0
        whole = llama.llama_memory_seq_pos_min(self._memory, slot) <= oldest_needed
        if not (whole and length and llama.llama_memory_seq_rm(self._memory, slot, length, -1)):
            llama.llama_memory_seq_rm(self._memory, slot, -1, -1)
            length = 0
        self._pieces.cut(slot, self._lengths[slot], length)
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


def _pointer(array: Any) -> Any:
    return array.ctypes.data_as(ctypes.POINTER(ctypes.c_uint8))


def open_engine(request: Load, report: Report) -> LlamaEngine:
    global _log
    _log = _log or Log()
    llama.llama_backend_init()
    return LlamaEngine(request, report, _log)
