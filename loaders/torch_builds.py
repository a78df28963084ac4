"""Which torch suits a machine, for every loader that stands on it. Standard library only."""

from dataclasses import replace

from loaders.hardware import Hardware
from loaders.registry import Build, Torch

WHEELS = "https://download.pytorch.org/whl"
GPU_TEST = """
import torch
device = "mps" if torch.backends.mps.is_available() else "cuda"
assert (torch.ones(8, 8, device=device) @ torch.ones(8, device=device)).sum().item() == 64
"""


def flavoured(flavour: str, size_mib: int, newest: str = "") -> Torch:
    return Torch(flavour, size_mib, f"{WHEELS}/{flavour}", newest)


CPU = flavoured("cpu", 900)
CUDA_12_6 = flavoured("cu126", 6500, newest="2.14.1")  # the last with Pascal; never Blackwell
CUDA_12_8 = flavoured("cu128", 7000, newest="2.11.0")  # the first with Blackwell
CUDA_13 = flavoured("cu130", 5500)  # from Turing on
ROCM = flavoured("rocm7.2", 14_000)
DEFAULT = Torch("default", CUDA_13.size_mib)  # CUDA 13 on Linux, else the CPU or MPS


def torch_builds(
    hardware: Hardware, *, size_mib: int, variables: tuple[tuple[str, str], ...] = ()
) -> list[Build]:
    """The flavour for the GPUs, and then PyPI's, in case the makers' index is out of reach."""
    default = DEFAULT if hardware.os == "linux" else replace(DEFAULT, size_mib=CPU.size_mib)
    flavour = _flavour(hardware)
    usual = Build("torch default", size_mib, torch=default, variables=variables)
    if flavour is None:
        return [usual]
    best = replace(usual, name=f"torch {flavour.flavour}", torch=flavour)
    return [best, replace(usual, is_fallback=True)]


def _flavour(hardware: Hardware) -> Torch | None:
    if hardware.gpu_vendor == "nvidia":
        # No flavour has both Pascal and Blackwell, so the newer card gets its way.
        if any(gpu.compute_capability >= 10 for gpu in hardware.gpus):
            return CUDA_12_8 if 0 < hardware.cuda_version < 13 else CUDA_13
        is_old = hardware.nvidia_below(7.5) or hardware.cuda_version < 13
        return CUDA_12_6 if is_old else CUDA_13
    if hardware.os != "linux":
        return None
    return ROCM if hardware.gpu_vendor == "amd" else CPU
