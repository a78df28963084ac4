"""What ExLlamaV3 runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.exl_rules import AUTOSPLIT, gpu_builds, wrong_split
from loaders.engines.exllamav3.memory import footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import block_cache_types
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import GET_GGUF, wrong_format, wrong_gpu
from loaders.torch_builds import GPU_TEST

# For unquantised models. An EXL3 model was made by this library, so it knows the architecture.
ARCHITECTURES = """
    llama mistral mistral3 mixtral qwen2 qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_5 qwen3_5_moe
    qwen3_vl gemma2 gemma3 gemma3_text gemma4 phi3 cohere cohere2 glm4 glm4_moe gpt_oss deepseek_v3
    nemotron_h olmo3
""".split()
ANY_WIDTH = ("gpt_oss", "nemotron_h")  # for others it pads the MLP's output, and does not trim it
OLDEST_GPU = 8.0


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    on_gpu = wrong_gpu(hardware, OLDEST_GPU, advice=GET_GGUF if model.format == "exl3" else "")
    if misfit := wrong_format(model, "exl3", "safetensors") or on_gpu or wrong_split(chosen):
        return misfit
    cache_types = block_cache_types(model.shape)
    if model.format == "exl3":
        return Fit(90, ("EXL3 is its own format.",), cache_types=cache_types)
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if model.shape.width % 128 and model.architecture not in ANY_WIDTH:
        return Misfit(f"It needs a width that is a multiple of 128, not {model.shape.width}.")
    return Fit(58, ("It runs unquantised weights in fp16.",), cache_types=cache_types)


SPEC = LoaderSpec(
    id="exllamav3",
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.exllamav3.engine",
        packages=("torch", "exllamav3", "triton", "triton-windows"),
        builds=lambda hardware: gpu_builds(hardware, OLDEST_GPU, amd=False, size_mib=1000),
        smoke_test="from loaders.engines.exllamav3.engine import smoke_test; smoke_test()",
        gpu_test=GPU_TEST,
    ),
    settings={"autosplit": AUTOSPLIT},
    aliases=("exllamav3_hf", "exllamav3-hf", "exllama3", "exllama-v3"),
)
