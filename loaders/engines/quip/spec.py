"""What QuIP# runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.transformers.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.rules import GET_GGUF, wrong_format, wrong_gpu


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "quip") or wrong_gpu(hardware, 8.0, advice=GET_GGUF):
        return misfit
    if model.architecture != "llama":
        return Misfit(f"It runs only Llama, not the {model.architecture} architecture.")
    return Fit(70, ("QuIP# is its own format.",), defaults={"dtype": "float16"})


SPEC = LoaderSpec(
    id="quip",
    assess=assess,
    footprint=footprint,
    needs="It needs your own installation of QuIP#, a folder and its Python, since its makers "
    "publish no package.",
    aliases=("quip#", "quip-sharp", "quipsharp"),
)
