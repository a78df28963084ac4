"""Hears llama.cpp's log, which is where the cause of a failure is found."""

import ctypes
import sys

import llama_cpp as llama

from loaders.errors import LoadstoneError
from loaders.runtime.failures import OUT_OF_MEMORY

_LOG_DEBUG, _LOG_ERROR = 1, 4  # ggml_log_level


class Log:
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
