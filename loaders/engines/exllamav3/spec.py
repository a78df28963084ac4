"""What ExLlamaV3 runs."""

from collections.abc import Mapping
from typing import Any

from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import gpu_library_footprint
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.rules import GET_GGUF, wrong_format, wrong_gpu

# For unquantised models. An EXL3 model was made by this library, so it knows the architecture.
ARCHITECTURES = """
    llama mistral mistral3 mixtral qwen2 qwen2_5_vl qwen3 qwen3_moe qwen3_next qwen3_5 qwen3_5_moe
    qwen3_vl gemma2 gemma3 gemma3_text gemma4 phi3 cohere cohere2 glm4 glm4_moe gpt_oss deepseek_v3
    nemotron_h olmo3
""".split()


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    on_gpu = wrong_gpu(hardware, 8.0, advice=GET_GGUF if model.format == "exl3" else "")
    if misfit := wrong_format(model, "exl3", "safetensors") or on_gpu:
        return misfit
    cache_types = ("f16", "q8", "q4")
    if model.format == "exl3":
        return Fit(90, ("EXL3 is its own format.",), cache_types=cache_types)
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    return Fit(58, ("It runs unquantised weights in fp16.",), cache_types=cache_types)


SPEC = LoaderSpec(
    id="exllamav3",
    assess=assess,
    footprint=gpu_library_footprint,
    aliases=("exllamav3_hf", "exllamav3-hf", "exllama3", "exllama-v3"),
)
