"""What SGLang runs."""

from collections.abc import Mapping
from typing import Any

from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import gpu_library_footprint
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.rules import SERVER_REASON, wrong_for_server

AMD_CHIPS = ("gfx942", "gfx950")


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    fit = Fit(41, (SERVER_REASON,), cache_types=("f16", "fp8"))
    return wrong_for_server(model, hardware, 8.0, AMD_CHIPS) or fit


SPEC = LoaderSpec(id="sglang", assess=assess, footprint=gpu_library_footprint)
