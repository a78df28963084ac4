"""What HQQ runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.transformers.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.rules import wrong_format


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "hqq"):
        return misfit
    if hardware.gpu_vendor not in (None, "nvidia"):
        return Misfit("It is known to work only on NVIDIA GPUs and on the CPU.")
    dtype = "float16" if hardware.gpus else "float32"
    return Fit(70, ("HQQ is its own format.",), defaults={"dtype": dtype})


SPEC = LoaderSpec(id="hqq", assess=assess, footprint=footprint)
