"""Runs a library's real Python on the CPU, with `kernels.py` for its compiled extension.

That tests the engines' logic against the libraries' own. It says nothing of the real kernels.
"""

import contextlib
import importlib
import sys
import tempfile
from unittest import mock

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils import cpp_extension

from loaders.protocol import Load
from tests.support.exllama import kernels
from tests.support.exllama.sources import source_of

STAND_INS = {"exllama": kernels.V1, "exllamav2": kernels.V2, "exllamav3": kernels.V3}
GPU_CALLS = "Stream device set_device set_stream stream synchronize"


class EveryGpuIsTheCpu(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        if function is torch.device:
            return torch.device("cpu")
        if function is torch.Tensor.cuda:
            return arguments[0]
        if "cuda" in str(options.get("device")):
            options["device"] = "cpu"
        if function is torch.Tensor.to and isinstance(arguments[1:] and arguments[1], str):
            arguments = (arguments[0], "cpu", *arguments[2:])
        return function(*arguments, **options)


@contextlib.contextmanager
def library_on_cpu(loader):
    """Gives a function that opens the loader's engine, as `open_engine` does."""
    source, extension = source_of(loader), STAND_INS[loader]()
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as scratch:
        patch.syspath_prepend(source)
        patch.setattr(sys, "dont_write_bytecode", loader == "exllama")
        patch.setenv("TORCH_EXTENSIONS_DIR", scratch)
        patch.setattr("loaders.engines.exl_kernels.missing_tool", lambda: None)
        patch.setattr(cpp_extension, "load", lambda **_: extension)
        patch.setitem(sys.modules, f"{loader}_ext", extension)
        for name in GPU_CALLS.split():
            patch.setattr(torch.cuda, name, mock.MagicMock())
        patch.setattr(torch.cuda, "device_count", lambda: 1)
        if loader == "exllamav3":
            _prepare_v3(patch)
        engine = importlib.import_module(f"loaders.engines.{loader}.engine")

        def open_engine(path, ctx_size=512, **options):
            request = Load(engine.__name__, str(path), ctx_size, 1, **options)
            opened = _on_cpu(engine.open_engine)(request, lambda *_: None)
            opened.forward = _on_cpu(opened.forward)
            return opened

        yield open_engine


def _on_cpu(function):
    def call(*arguments):
        with EveryGpuIsTheCpu():
            return function(*arguments)

    return call


def _prepare_v3(patch):
    """Its attention and convolution are Triton kernels, and it reads files from C++."""
    patch.delitem(sys.modules, "exllamav3_ext")
    patch.setenv("EXL3_BC_ATTN", "0")
    patch.setenv("EXL3_EXPANDABLE_SEGMENTS", "0")
    # Only while it is imported: torch would take them for a real Triton.
    with pytest.MonkeyPatch.context() as importing:
        for name in ("triton", "triton.language", "triton.runtime", "triton.runtime.errors"):
            importing.setitem(sys.modules, name, mock.MagicMock(__version__="3.7.0"))
        importlib.import_module("exllamav3.architecture.architectures").get_architectures()
    reader = "exllamav3.loader.safetensors.SafetensorsCollection.load_method"
    patch.setattr(reader, property(lambda _: "python", lambda *_: None), raising=False)
    for name in ("attn_fns", "_fns_qc"):
        patch.setattr(f"exllamav3.modules.attention_fn.dispatch.{name}", [kernels.paged_attention])
