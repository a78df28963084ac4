"""Which kernel multiplies a GPTQ or AWQ model's weights, and why. Standard library only.

The limits are those of the pinned GPTQModel's classes. A test keeps them true.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.protocol import Load
from loaders.registry import Misfit
from loaders.settings import Setting, listed

FORMATS = ("gptq", "awq")
GROUP_SIZES = (-1, 32, 64, 128)
ON_CPU = "cannot have layers on the CPU"


@dataclass(frozen=True)
class Kernel:
    title: str
    systems: tuple[str, ...]
    bits: tuple[int, ...]
    tile: int  # a matrix's sides are multiples of it


FAST = {  # the faster first
    "marlin": Kernel("Marlin", ("linux",), (4, 8), 64),
    "exllama": Kernel("ExLlama", ("linux", "windows"), (4,), 32),
}
SETTING = Setting(
    str,
    "What multiplies GPTQ and AWQ weights. Unset, the fastest that works. torch works anywhere.",
    choices=(*FAST, "torch"),
)


@dataclass(frozen=True)
class Choice:
    defaults: Mapping[str, Any]
    reasons: tuple[str, ...] = ()
    is_fast: bool = False


def choose(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any], dtype: str
) -> Choice | Misfit:
    kernel = chosen.get("kernel")
    if model.format not in FORMATS:
        return Misfit("The kernel setting is for GPTQ and AWQ models.") if kernel else Choice({})
    if kernel == "torch":
        return Choice({})
    is_partial = 0 < chosen.get("gpu_layers", 0) < len(model.shape.layers)
    obstacles = {name: _obstacle(name, model, hardware, dtype, is_partial) for name in FAST}
    if kernel:
        cause = obstacles[kernel]
        return Misfit(_refusal(kernel, cause)) if cause else Choice({}, (), is_fast=True)
    best = next((name for name, cause in obstacles.items() if not cause), "torch")
    passed = {name: cause for name, cause in obstacles.items() if cause}
    if best == "torch":
        reasons = _passed_over(passed)
        if hardware.gpus:
            reasons.append("So it unpacks the weights for every token, which is slow.")
        return Choice({"kernel": best}, tuple(reasons))
    reason = (
        f"It uses the {FAST[best].title} kernel, which the first load compiles with the CUDA "
        "toolkit. Without that, it falls back to a slow one."
    )
    reasons = _passed_over(passed) if best != next(iter(FAST)) else []
    return Choice({"kernel": best, "kernel_may_fall_back": True}, (*reasons, reason), is_fast=True)


def to_try(request: Load) -> list[str]:
    """In the worker, best first. A kernel that the user chose is the only one."""
    kernel, order = request.settings.get("kernel"), SETTING.choices
    may_fall_back = not kernel or request.settings.get("kernel_may_fall_back")
    if request.cpu_layers or not request.gpu_layers:
        if kernel in FAST and not may_fall_back:
            raise LoadstoneError(_refusal(kernel, ON_CPU), "invalid_request")
        return ["torch"]
    return list(order[order.index(kernel or order[0]) :]) if may_fall_back else [str(kernel)]


def _obstacle(
    name: str, model: ModelFacts, hardware: Hardware, dtype: str, is_partial: bool
) -> str | None:
    """Completes a sentence about the kernel."""
    kernel, scheme = FAST[name], model.quantisation
    assert scheme
    needed = 8.0 if (name, model.format) == ("marlin", "awq") else 7.5
    sides = (model.shape.width, model.shape.feed_forward)
    is_unpadded = name == "marlin" and model.has_act_order  # so it needs whole tiles, 64 by 128
    tile = max(128 if is_unpadded else kernel.tile, scheme.group_size)
    if hardware.gpu_vendor != "nvidia":
        return "needs an NVIDIA GPU"
    if gpu := hardware.slow_fp16_gpu:
        return f"works in fp16, many times slower on the {gpu.name}"
    if gpu := hardware.nvidia_below(needed):
        return f"needs compute capability {needed}, and the {gpu.name} has {gpu.arch}"
    causes = {
        ON_CPU: is_partial,
        f"does not run on {hardware.os.capitalize()}": hardware.os not in kernel.systems,
        f"does not take {scheme.bits:g} bits": scheme.bits not in kernel.bits,
        f"does not take groups of {scheme.group_size}": scheme.group_size not in GROUP_SIZES,
        f"needs sizes that are multiples of {tile}": any(side % tile for side in sides),
        f"cannot compute in {dtype} here": dtype == "float32"
        or (dtype == "bfloat16" and hardware.nvidia_below(8.0)),
        "takes only GPTQ that is known to be symmetric": name == "marlin"
        and model.format == "gptq"
        and not scheme.symmetric,
    }
    return next((cause for cause, applies in causes.items() if applies), None)


def _passed_over(causes: Mapping[str, str]) -> list[str]:
    """A sentence for each cause, which kernels often share."""
    return [
        f"It uses no {listed([FAST[k].title for k in causes if causes[k] == cause], 'or')} kernel, "
        f"which {cause}."
        for cause in dict.fromkeys(causes.values())
    ]


def _refusal(kernel: str, cause: str) -> str:
    return f"The {FAST[kernel].title} kernel {cause}. Leave kernel unset."
