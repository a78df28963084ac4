"""What HQQ runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.transformers.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import wrong_format
from loaders.torch_builds import GPU_TEST, torch_builds

# Or its setup.py tries to compile an optional kernel with whichever Python is on the PATH.
NO_COMPILING = (("DISABLE_CUDA", "1"),)
SMOKE_TEST = """
import torch, transformers
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
weight = torch.linspace(-1, 1, 4096).view(64, 64)
layer = HQQLinear.from_weights(weight, None, BaseQuantizeConfig(), torch.float32, "cpu")
assert torch.allclose(layer(torch.eye(64)), weight.T, atol=0.01)
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "hqq"):
        return misfit
    if hardware.gpu_vendor not in (None, "nvidia"):
        return Misfit("It is known to work only on NVIDIA GPUs and on the CPU.")
    dtype = "float16" if hardware.gpus else "float32"
    return Fit(70, ("HQQ is its own format.",), defaults={"dtype": dtype})


SPEC = LoaderSpec(
    id="hqq",
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.hqq.engine",
        packages=("torch", "transformers", "hqq"),
        builds=lambda hardware: torch_builds(hardware, size_mib=330, variables=NO_COMPILING),
        smoke_test=SMOKE_TEST,
        gpu_test=GPU_TEST,
    ),
)
