"""What the specs of ExLlamaV2 and V3 share. Standard library only."""

from collections.abc import Mapping
from typing import Any

from loaders.hardware import Hardware
from loaders.registry import Build, Misfit
from loaders.rules import wrong_gpu
from loaders.settings import Setting
from loaders.torch_builds import torch_builds

AUTOSPLIT = Setting(
    str,
    "Lets ExLlama fill each GPU in turn, instead of following the plan's split.",
    choices=("on", "off"),
)


def wrong_split(chosen: Mapping[str, Any]) -> Misfit | None:
    if chosen.get("autosplit") == "on" and "gpu_split" in chosen:
        return Misfit("autosplit would not keep to gpu_split. Set only one of them.")
    return None


def gpu_builds(
    hardware: Hardware, capability: float, *, amd: bool, size_mib: int
) -> list[Build] | Misfit:
    """The kernels are compiled for every GPU in the machine, so each has to suit them."""
    if misfit := wrong_gpu(hardware, capability, amd=amd):
        return misfit
    if hardware.gpu_vendor == "amd" and hardware.os != "linux":
        return Misfit("On an AMD GPU it needs torch for ROCm, which runs only on Linux.")
    builds = torch_builds(hardware, size_mib=size_mib)
    # PyPI's torch is for CUDA on Linux, and elsewhere for the CPU alone.
    return builds if (hardware.os, hardware.gpu_vendor) == ("linux", "nvidia") else builds[:1]
