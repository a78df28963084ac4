"""What vLLM runs."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import gpu_library_footprint
from loaders.registry import Fit, LoaderSpec, Misfit

AMD_CHIPS = "gfx90a gfx942 gfx950 gfx1100 gfx1101 gfx1150 gfx1151 gfx1200 gfx1201".split()


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := rules.wrong_for_server(model, hardware, 7.5, AMD_CHIPS):
        return misfit
    if model.format == "gptq" and model.has_act_order:
        return Misfit("It no longer reads GPTQ with act-order.")
    objection = rules.fp16_objection(hardware)
    return Fit(42, (rules.SERVER_REASON,), cache_types=("f16", "fp8"), objection=objection)


SPEC = LoaderSpec(id="vllm", assess=assess, footprint=gpu_library_footprint)
