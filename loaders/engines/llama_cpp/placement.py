"""Tells llama.cpp which layers and experts go on which device."""

import ctypes
import sys
from typing import Any

import llama_cpp as llama

from loaders.protocol import Load


class _Override(ctypes.Structure):
    """llama_model_tensor_buft_override, which the binding leaves out."""

    _fields_ = (("pattern", ctypes.c_char_p), ("buffer_type", ctypes.c_void_p))


def place_layers(params: Any, request: Load) -> list[object]:
    """Returns what `params` now points to, which must outlive the loading."""
    # llama.cpp counts the output as one more layer, which goes on the last GPU.
    counts = [*request.gpu_layers[:-1], *(last + 1 for last in request.gpu_layers[-1:])]
    params.n_gpu_layers = sum(counts) if request.cpu_layers or not counts else -1
    params.tensor_split = shares = (ctypes.c_float * llama.llama_max_devices())(*counts)
    if not (layers := request.settings.get("cpu_experts")):
        return [shares]
    # Windows does not look for a name in a library's dependencies.
    library = ctypes.CDLL("ggml-base.dll") if sys.platform == "win32" else llama.llama_cpp._lib
    in_ram = library.ggml_backend_cpu_buffer_type
    in_ram.restype = ctypes.c_void_p
    pattern = rf"^blk\.({'|'.join(map(str, range(layers)))})\.ffn_\w+exps"
    overrides = (_Override * 2)(_Override(pattern.encode(), in_ram()))  # an empty one ends it
    params.tensor_buft_overrides = ctypes.addressof(overrides)
    return [shares, overrides]
