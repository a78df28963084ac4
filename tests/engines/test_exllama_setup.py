"""Where the ExLlama loaders can be installed, and what they say is lacking."""

import sys
from pathlib import Path

import pytest
import torch
from torch.utils import cpp_extension

from loaders.engines import exl_kernels
from loaders.engines.exllama.spec import SPEC as V1
from loaders.engines.exllamav2.spec import SPEC as V2
from loaders.engines.exllamav3.spec import SPEC as V3
from loaders.errors import LoadstoneError
from loaders.registry import Misfit
from modules.environments.shelf import Shelf
from tests.support.models import GPTQ, LLAMA_8B, described, machine


@pytest.mark.parametrize(
    ("spec", "hardware", "expected"),
    [
        (V2, machine(), "NVIDIA or AMD GPU"),
        (V2, machine("M2", os="macos"), "NVIDIA or AMD GPU"),
        (V2, machine("RX 7900", os="windows"), "only on Linux"),
        (V2, machine("RX 7900"), ["rocm7.2"]),
        (V2, machine("RTX 3090", cuda_version=13), ["cu130", "default"]),
        (V3, machine("RTX 3090", os="windows", cuda_version=12.8), ["cu126"]),
        (V3, machine("RTX 2080 Ti"), "compute capability 8.0"),
    ],
)
def test_only_a_torch_that_can_use_the_gpu_is_offered(spec, hardware, expected):
    builds = spec.engine.builds(hardware)
    if isinstance(expected, str):
        assert expected in builds.reason
    else:
        assert [build.torch.flavour for build in builds] == expected


@pytest.mark.parametrize(
    ("card", "kind", "chosen", "cause"),
    [
        ("RTX 2080 Ti", "llama", {"flash_attention": "on"}, "too old for flash"),
        ("RTX 3090", "gemma2", {"flash_attention": "on"}, "cannot cap"),
        ("RTX 3090", "gemma2", {"lora": "/adapter"}, "cannot apply an adapter"),
        ("RTX 3090", "llama", {"lora": "/adapter.gguf"}, "takes PEFT"),
        ("RTX 3090", "llama", {"autosplit": "on", "gpu_split": (8,)}, "only one"),
        ("RTX 3090", "gpt2", {"alpha_value": 2}, "no rotary"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_a_misfit(card, kind, chosen, cause):
    model = described(LLAMA_8B | {"model_type": kind}, GPTQ)
    assert not isinstance(V2.assess(model, machine(card), {}), Misfit)
    assert cause in V2.assess(model, machine(card), chosen).reason


def test_v3_is_not_planned_for_a_width_that_it_would_pad():
    model = described(LLAMA_8B | {"hidden_size": 576, "num_attention_heads": 9})
    assert "multiple of 128, not 576" in V3.assess(model, machine("RTX 3090"), {}).reason


@pytest.mark.skipif(sys.platform == "win32", reason="its nvcc is a shell script")
def test_each_missing_tool_is_named(tmp_path, monkeypatch):
    def add_program(name, output=""):
        (program := tmp_path / "bin" / name).write_text(f"#!/bin/sh\necho '{output}'")
        program.chmod(0o755)

    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(exl_kernels.sysconfig, "get_path", lambda _: tmp_path)
    assert "CUDA toolkit 13.0" in exl_kernels.missing_tool()
    add_program("nvcc", "Cuda compilation tools, release 12.4, V12.4.131")
    assert "is release 12.4" in exl_kernels.missing_tool()
    add_program("nvcc", "Cuda compilation tools, release 13.1, V13.1.80")
    assert "C++ compiler" in exl_kernels.missing_tool()
    add_program("c++")
    assert "Python's headers" in exl_kernels.missing_tool()
    (tmp_path / "Python.h").touch()
    assert "ninja" in exl_kernels.missing_tool()
    add_program("ninja")
    assert exl_kernels.missing_tool() is None


def test_compiled_kernels_need_no_tools_and_a_killed_workers_lock_is_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LoadstoneError, match="finds no GPU"):
        exl_kernels.import_library("json", "kernels")
    for name in ("lock", "kernels.so"):
        (tmp_path / "kernels" / name).touch()
    exl_kernels.import_library("json", "kernels")
    assert not (tmp_path / "kernels" / "lock").exists()
    assert str(tmp_path / "kernels") in sys.path


def test_a_folder_that_is_not_exllama_is_refused(tmp_path):
    shelf = Shelf(V1, machine("RTX 3090"), tmp_path / "cache")
    with pytest.raises(LoadstoneError, match=r"has no model\.py and cuda_ext\.py"):
        shelf.adopt(tmp_path, Path(sys.executable), lambda _: None)
    assert shelf.current is None
