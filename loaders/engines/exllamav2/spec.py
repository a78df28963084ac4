"""What ExLlamaV2 0.3.2 runs."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import gpu_library_footprint
from loaders.registry import Fit, LoaderSpec, Misfit

# It would load any other architecture as Llama, with only a warning.
ARCHITECTURES = """
    llama mistral mistral3 mixtral llava Yi orion qwen2 qwen2_vl qwen2_5_vl qwen3 qwen3_moe gemma
    gemma2 gemma3 gemmoe starcoder2 cohere cohere2 dbrx phi3 gpt_bigcode gpt2 minicpm internlm2
    index granite glm4
""".split()


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := rules.wrong_format(model, "exl2", "gptq", "safetensors"):
        return misfit
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if model.format == "gptq" and (model.bits != 4 or model.is_pickled):
        return Misfit("Of GPTQ models it reads only those of 4 bits, in safetensors.")
    if misfit := rules.wrong_gpu(hardware, 6.0, amd=True):
        return misfit
    if model.format == "safetensors":
        rank, reason = 57, "It runs unquantised weights in fp16."
    else:
        rank, reason = 90, f"Its kernels are made for {model.format.upper()} weights."
    flash, reasons = rules.default_flash_attention(hardware, 8.0)
    if any(gpu.is_instinct for gpu in hardware.gpus):
        rank = 35
        reasons.append("It has written garbage on AMD Instinct cards, so others come first.")
    return Fit(
        rank,
        (reason, *reasons),
        cache_types=("f16", "q8", "q4", "fp8"),
        defaults={"flash_attention": flash},
        objection=rules.fp16_objection(hardware),
    )


SPEC = LoaderSpec(
    id="exllamav2",
    assess=assess,
    footprint=gpu_library_footprint,
    settings={"flash_attention": rules.FLASH_ATTENTION},
    aliases=("exllamav2_hf", "exllamav2-hf", "exllama2", "exllama-v2"),
)
