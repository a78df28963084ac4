"""Imports an ExLlama library, whose first import compiles its kernels."""

import importlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import filelock
import torch
from torch.utils import cpp_extension

from loaders.errors import LoadstoneError


def import_library(module: str, extension: str) -> None:
    folder = Path(os.environ["TORCH_EXTENSIONS_DIR"], extension)
    folder.mkdir(parents=True, exist_ok=True)
    # V2 and V3 take kernels that they can import. Left to torch, they would be compiled again
    # whenever a plan shows the worker other GPUs.
    sys.path.append(str(folder))
    with filelock.FileLock(folder / "importing"):
        (folder / "lock").unlink(missing_ok=True)  # torch would wait for ever on a killed worker's
        is_compiled = any((folder / f"{extension}.{end}").exists() for end in ("so", "pyd"))
        if not is_compiled and (lack := missing_tool()):
            raise LoadstoneError(f"Its kernels cannot be compiled. {lack}", "engine_error")
        importlib.import_module(module)


def missing_tool() -> str | None:
    """What to install. torch's own errors name a variable, or bury the cause in a build log."""
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no GPU. Check the GPU's driver."
    if lack := _missing_rocm() if torch.version.hip else _missing_cuda(str(torch.version.cuda)):
        return lack
    # On Windows, the libraries look for Visual Studio themselves.
    if os.name == "nt":
        homes = (os.environ.get(name, "") for name in ("ProgramW6432", "ProgramFiles(x86)"))
        compilers = (any(Path(home).glob("Microsoft Visual Studio/*/*/VC")) for home in homes)
        if not shutil.which("cl") and not any(compilers):
            return "Install Visual Studio's Build Tools, with the C++ workload."
    elif not shutil.which(os.environ.get("CXX", "c++")):
        return "Install a C++ compiler, such as g++."
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        return "Install Python's headers, such as the package python3-dev."
    if not shutil.which("ninja"):
        return f"Install ninja for {sys.executable}."
    return None


def _missing_cuda(wanted: str) -> str | None:
    advice = f"Install NVIDIA's CUDA toolkit {wanted}, or set CUDA_HOME to where it is."
    home = cpp_extension.CUDA_HOME
    if not (nvcc := home and shutil.which("nvcc", path=Path(home, "bin"))):
        return advice
    output = subprocess.run([nvcc, "--version"], capture_output=True, errors="replace").stdout
    found = re.search(r"release (\d+)\.\d+", output)
    if found and found[1] != wanted.partition(".")[0]:
        return f"{nvcc} is {found[0]}, which does not match torch. {advice}"
    return None


def _missing_rocm() -> str | None:
    home = cpp_extension.ROCM_HOME
    if home and shutil.which("hipcc", path=Path(home, "bin")):
        return None
    return "Install AMD's ROCm with its HIP compiler, or set ROCM_HOME to where it is."


def check_norm(result: torch.Tensor, given: torch.Tensor) -> None:
    """For a smoke test. Kernels that compile can still be wrong, as on cards with wider waves."""
    expected = given.float() * given.float().square().mean(-1, keepdim=True).rsqrt()
    if not torch.allclose(result.float(), expected, atol=0.02):
        raise LoadstoneError("Its kernels compiled, but give wrong numbers on this GPU.")
