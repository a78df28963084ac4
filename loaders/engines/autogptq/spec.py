"""What AutoGPTQ 0.7.1 runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.transformers.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.rules import wrong_format, wrong_gpu

ARCHITECTURES = """
    llama mistral mixtral qwen qwen2 gemma bloom gptj gpt2 gpt_neox gpt_bigcode opt moss codegen
    falcon baichuan internlm xverse deci stablelm_epoch longllama Yi
""".split()


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "gptq"):
        return misfit
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if model.packing != "gptq" or model.bits not in (2, 3, 4, 8):
        return Misfit("It reads only the first GPTQ layout, of 2, 3, 4 or 8 bits.")
    if hardware.os == "macos":
        return Misfit("It does not run on macOS.")
    if not hardware.gpus:
        reason = "It runs GPTQ on a CPU, but very slowly."
        return Fit(20, (reason,), defaults={"dtype": "float32"})
    reasons = ["It runs GPTQ files as the library that made most of them did."]
    if slow := hardware.slow_fp16_gpu:
        reasons.append(f"Its fp16 kernels are switched off, since the {slow.name} is slow at them.")
    fit = Fit(45, tuple(reasons), defaults={"dtype": "float16"})
    return wrong_gpu(hardware, 6.0, amd=True) or fit


SPEC = LoaderSpec(id="autogptq", assess=assess, footprint=footprint, aliases=("auto-gptq",))
