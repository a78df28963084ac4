"""What ExLlamaV2 0.3.2 runs."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.engines.exl_rules import AUTOSPLIT, gpu_builds, wrong_split
from loaders.engines.transformers import rope
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import block_cache_types, gpu_library_footprint
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.torch_builds import GPU_TEST

# It would load any other architecture as Llama, with only a warning.
ARCHITECTURES = """
    llama mistral mistral3 mixtral llava Yi orion qwen2 qwen2_vl qwen2_5_vl qwen3 qwen3_moe gemma
    gemma2 gemma3 gemmoe starcoder2 cohere cohere2 dbrx phi3 gpt_bigcode gpt2 minicpm internlm2
    index granite glm4
""".split()
OLDEST_GPU = 6.0
WITHOUT_LORA = ("gemma2", "gemma3", "llava", "mistral3")
WITHOUT_ROPE = ("gpt2", "gpt_bigcode")
NO_FLASH_FOR_GEMMA_2 = "Its flash attention cannot cap scores, as Gemma 2 does."


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := rules.wrong_format(model, "exl2", "gptq", "safetensors"):
        return misfit
    if model.architecture not in ARCHITECTURES:
        return Misfit(f"It does not know the {model.architecture} architecture.")
    if model.format == "gptq" and (model.bits != 4 or model.is_pickled):
        return Misfit("Of GPTQ models it reads only those of 4 bits, in safetensors.")
    if misfit := rules.wrong_gpu(hardware, OLDEST_GPU, amd=True):
        return misfit
    if misfit := _wrong_setting(model, hardware, chosen):
        return misfit
    if model.format == "safetensors":
        rank, reason = 57, "It runs unquantised weights in fp16."
    else:
        rank, reason = 90, f"Its kernels are made for {model.format.upper()} weights."
    flash, reasons = rules.default_flash_attention(hardware, 8.0)
    if hardware.gpu_vendor == "amd":
        flash, reasons = (
            "off",
            ["Its makers doubt flash attention on AMD, so it is off unless set."],
        )
    elif model.architecture == "gemma2":
        flash, reasons = "off", [NO_FLASH_FOR_GEMMA_2]
    if any(gpu.is_instinct for gpu in hardware.gpus):
        rank = 35
        reasons.append("It has written garbage on AMD Instinct cards, so others come first.")
    return Fit(
        rank,
        (reason, *reasons),
        cache_types=(*block_cache_types(model.shape), "fp8"),
        defaults={"flash_attention": flash},
        objection=rules.fp16_objection(hardware),
    )


def _wrong_setting(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]
) -> Misfit | None:
    if chosen.get("flash_attention") == "on":
        if old := hardware.nvidia_below(8.0):
            return Misfit(f"The {old.name} is too old for flash attention. Leave it unset.")
        if model.architecture == "gemma2":
            return Misfit(f"{NO_FLASH_FOR_GEMMA_2} Leave it unset.")
    if "lora" in chosen and model.architecture in WITHOUT_LORA:
        return Misfit(f"It cannot apply an adapter to the {model.architecture} architecture.")
    if model.architecture in WITHOUT_ROPE and rope.asked_for(chosen):
        return Misfit(rope.NO_ROPE)
    misfit = rules.wrong_adapter(chosen, "PEFT") or wrong_split(chosen)
    return misfit or rope.wrong_scaling(model, chosen)


SPEC = LoaderSpec(
    id="exllamav2",
    assess=assess,
    footprint=gpu_library_footprint,
    engine=EngineSpec(
        module="loaders.engines.exllamav2.engine",
        packages=("torch", "exllamav2"),
        builds=lambda hardware: gpu_builds(hardware, OLDEST_GPU, amd=True, size_mib=700),
        smoke_test="from loaders.engines.exllamav2.engine import smoke_test; smoke_test()",
        gpu_test=GPU_TEST,
    ),
    settings={
        "flash_attention": rules.FLASH_ATTENTION,
        "lora": rules.LORA,
        "autosplit": AUTOSPLIT,
        **rope.SETTINGS,
    },
    aliases=("exllamav2_hf", "exllamav2-hf", "exllama2", "exllama-v2"),
)
