"""What HQQ runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders.engines.transformers import spec as transformers
from loaders.engines.transformers.architectures import ARCHITECTURES
from loaders.engines.unpacking import unpacking_footprint
from loaders.facts import DTYPE_BYTES, ModelFacts
from loaders.hardware import Hardware
from loaders.memory import Footprint, Setup
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import wrong_format, wrong_gpu
from loaders.torch_builds import GPU_TEST, torch_builds

# Or its setup.py tries to compile an optional kernel with whichever Python is on the PATH.
NO_COMPILING = (("DISABLE_CUDA", "1"),)
SMOKE_TEST = """
import torch
from hqq.core.quantize import BaseQuantizeConfig, HQQLinear
import loaders.engines.hqq.engine
weight = torch.linspace(-1, 1, 4096).view(64, 64)
layer = HQQLinear.from_weights(weight, None, BaseQuantizeConfig(), torch.float32, "cpu")
assert torch.allclose(layer(torch.eye(64)), weight.T, atol=0.01)
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "hqq"):
        return misfit
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if hardware.gpu_vendor not in (None, "nvidia"):
        return Misfit("It is known to work only on NVIDIA GPUs and on the CPU.")
    if hardware.gpus and (misfit := wrong_gpu(hardware, 5.0)):
        return misfit
    is_bf16 = model.dtype == "bfloat16" and all(gpu.has_bf16 for gpu in hardware.gpus)
    dtype = ("bfloat16" if is_bf16 else "float16") if hardware.gpus else "float32"
    reasons = ["It runs the model's files as they are, and unpacks every weight for every token."]
    if not hardware.gpus:
        reasons.append("That crawls on a CPU. Naming llama.cpp tries a far faster repack.")
    return Fit(70, tuple(reasons), defaults={"dtype": dtype})


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """Each group has a scale and a zero, and both are converted to the type that it computes in."""
    need, group = unpacking_footprint(model, setup), model.quantisation
    per_weight = 2 * 8 / group.group_size if group and group.group_size > 0 else 0
    stored, loaded = (
        model.bits + per_weight * DTYPE_BYTES[dtype]
        for dtype in (model.dtype, setup.settings["dtype"])
    )
    return replace(need, weights=need.weights.scaled(layers=loaded / stored))


SPEC = LoaderSpec(
    id="hqq",
    can_be_deterministic=True,
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.hqq.engine",
        packages=("torch", "transformers", "hqq"),
        builds=lambda hardware: torch_builds(hardware, size_mib=330, variables=NO_COMPILING),
        smoke_test=SMOKE_TEST,
        gpu_test=GPU_TEST,
    ),
    settings={"dtype": transformers.SPEC.settings["dtype"]},
    takes_codecs=True,
)
