"""ExLlama v1, from the user's own copy of its makers' repository."""

import importlib.util
import sys

import torch

from loaders.engines.exl_kernels import check_norm, import_library
from loaders.errors import LoadstoneError
from loaders.protocol import Load
from loaders.runtime.engine import Engine, Report
from loaders.settings import listed

PACKAGES = ("jinja2", "numpy", "safetensors", "tokenizers")


def open_engine(request: Load, report: Report) -> Engine:
    _import_library()
    from loaders.engines.exl_cursor import CursorEngine
    from loaders.engines.exllama.model import Model

    report("Loading weights", None)
    return CursorEngine(Model(request), request)


def smoke_test() -> None:
    _import_library()
    from loaders.engines.exllama.model import normalised

    given = torch.randn(2, 256).half().cuda()
    check_norm(normalised(given), given)


def _import_library() -> None:
    sys.dont_write_bytecode = True  # the folder is the user's
    if not all(map(importlib.util.find_spec, ("model", "cuda_ext"))):
        message = "The folder has no model.py and cuda_ext.py, so it is not ExLlama v1's."
        raise LoadstoneError(message, "engine_error")
    if absent := [name for name in PACKAGES if not importlib.util.find_spec(name)]:
        raise LoadstoneError(f"Install {listed(absent)} for {sys.executable}.", "engine_error")
    import_library("model", "exllama_ext")
