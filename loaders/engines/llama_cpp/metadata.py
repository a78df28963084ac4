"""Reads a loaded model's GGUF keys."""

import ctypes
from typing import Any

import llama_cpp as llama


def read_key(model: Any, key: str) -> str | None:
    nothing: Any = None
    length = llama.llama_model_meta_val_str(model, key.encode(), nothing, 0)
    if length < 0:
        return None
    buffer: Any = ctypes.create_string_buffer(length + 1)
    llama.llama_model_meta_val_str(model, key.encode(), buffer, len(buffer))
    return str(buffer.value.decode(errors="replace"))
