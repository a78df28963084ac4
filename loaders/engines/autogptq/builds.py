"""The two ways to install AutoGPTQ: on the torch that its kernels were built for, or on ours."""

import sys
from dataclasses import replace

from loaders.hardware import Hardware
from loaders.registry import Build, Misfit
from loaders.torch_builds import flavoured, torch_builds

SIZE_MIB = 630
KERNELS_TORCH = flavoured("cu121", 5000, newest="2.2.1")
NOT_ON_MACOS = Misfit("It does not run on macOS.")
# Where there is no wheel, its setup.py would otherwise want torch and a CUDA compiler.
NO_COMPILING = (("BUILD_CUDA_EXT", "0"),)


def builds(hardware: Hardware) -> list[Build] | Misfit:
    if hardware.os == "macos":
        return NOT_ON_MACOS
    plain = torch_builds(hardware, size_mib=SIZE_MIB, variables=NO_COMPILING)
    if why_no_kernels(hardware):
        return plain
    # On Linux, PyPI's torch of that release is the same CUDA 12.1 build.
    torch = replace(KERNELS_TORCH, index=None) if hardware.os == "linux" else KERNELS_TORCH
    return [Build("CUDA kernels", SIZE_MIB, torch=torch), *plain]


def why_no_kernels(
    hardware: Hardware, python: tuple[int, int] = sys.version_info[:2]
) -> str | None:
    """They come only in its last wheels. A loader's environment has the app's Python."""
    if hardware.gpu_vendor != "nvidia" or hardware.cpu_arch != "x86_64":
        return "an NVIDIA GPU beside an x86-64 CPU"
    if not all(6 <= gpu.compute_capability <= 9 for gpu in hardware.gpus):
        return "compute capability 6.0 to 9.0"
    if 0 < hardware.cuda_version < 12:
        return "a driver for CUDA 12"
    return "Python 3.11" if python > (3, 11) else None
