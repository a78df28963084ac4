"""What AutoGPTQ 0.7.1 runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.autogptq.builds import NOT_ON_MACOS, builds, why_no_kernels
from loaders.engines.transformers import rope
from loaders.engines.transformers import spec as transformers
from loaders.engines.unpacking import transformers_4_footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import wrong_format, wrong_gpu
from loaders.settings import Setting
from loaders.torch_builds import GPU_TEST

FIXED_POSITIONS = ("gpt2", "gpt_bigcode", "opt", "gptj", "codegen")  # a table, which just ends
# Its others, such as Qwen 1 and Baichuan, come with code of their own.
ARCHITECTURES = (
    *"llama mistral mixtral qwen2 gemma falcon bloom gpt_neox".split(),
    *FIXED_POSITIONS,
)
FP16_KERNELS = Setting(
    str,
    "AutoGPTQ's CUDA kernels multiply in fp16, which old GPUs do slowly.",
    choices=("on", "off"),
)
SMOKE_TEST = """
import torch
from auto_gptq.nn_modules.qlinear.qlinear_cuda_old import QuantLinear
import loaders.engines.autogptq.engine
plain, layer = torch.nn.Linear(64, 64, bias=False), QuantLinear(4, 64, 64, 64, False)
plain.weight.data = torch.arange(4096.0).view(64, 64) % 15 - 7
layer.pack(plain, torch.ones(64, 1), torch.full((64, 1), 8.0), None)
assert layer(torch.eye(64)).equal(plain.weight.T)
if torch.__version__ < "2.3":  # the build that is there for its kernels
    import autogptq_cuda_64, autogptq_cuda_256
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "gptq") or _wrong_model(model, chosen):
        return misfit
    if hardware.os == "macos":
        return NOT_ON_MACOS
    if hardware.gpus and (misfit := wrong_gpu(hardware, 6.0, amd=True)):
        return misfit
    lack = "weights of 2, 3 or 4 bits" if model.bits == 8 else why_no_kernels(hardware)
    slow = hardware.slow_fp16_gpu
    dtype = chosen.get("dtype", "float16" if hardware.gpus else "float32")
    can_use_fp16 = dtype == "float16" and not lack
    if chosen.get("fp16_kernels") == "on" and not can_use_fp16:
        return Misfit(f"Its fp16 kernels need {lack or 'the dtype float16'}.")
    defaults = {"dtype": dtype, "fp16_kernels": "on" if can_use_fp16 and not slow else "off"}
    if not hardware.gpus:
        return Fit(20, ("It runs GPTQ on a CPU, but very slowly.",), defaults=defaults)
    if lack:
        reason = f"Its kernels need {lack}, so it unpacks every weight for every token, slowly."
        return Fit(25, (reason,), defaults=defaults)
    reasons = ["It runs GPTQ files on AutoGPTQ's own kernels, if its CUDA kernels build is in use."]
    if slow and "fp16_kernels" not in chosen:
        reasons.append(f"Its fp16 kernels are switched off, since the {slow.name} is slow at them.")
    return Fit(45, tuple(reasons), defaults=defaults)


def _wrong_model(model: ModelFacts, chosen: Mapping[str, Any]) -> Misfit | None:
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if model.packing != "gptq" or model.bits not in (2, 3, 4, 8):
        return Misfit("It reads only the first GPTQ layout, of 2, 3, 4 or 8 bits.")
    limit = model.trained_context
    if model.architecture in FIXED_POSITIONS and limit and chosen.get("ctx_size", 0) > limit:
        return Misfit(f"This model has only {limit} positions. Set the context to that or less.")
    return rope.wrong_scaling(model, chosen)


SPEC = LoaderSpec(
    id="autogptq",
    assess=assess,
    footprint=transformers_4_footprint,
    engine=EngineSpec(
        module="loaders.engines.autogptq.engine",
        packages=("torch", "transformers", "auto-gptq"),
        builds=builds,
        smoke_test=SMOKE_TEST,
        gpu_test=GPU_TEST,
    ),
    settings={
        "dtype": transformers.SPEC.settings["dtype"],
        "fp16_kernels": FP16_KERNELS,
        **rope.SETTINGS,
    },
    aliases=("auto-gptq",),
)
