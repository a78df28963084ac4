"""Rules and settings that several loaders' specs share. Standard library only."""

from collections.abc import Mapping
from typing import Any

from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import Misfit
from loaders.settings import Setting, listed

FLASH_ATTENTION = Setting(
    str, "Faster attention in less memory, on GPUs that suit it.", choices=("on", "off")
)
QUANTISE = Setting(
    str,
    "Rounds an unquantised model's weights: smaller and faster, and a little worse.",
    aliases=("quantize",),
    choices=("8bit", "4bit"),
)
LORA = Setting(str, "The path of a LoRA adapter: a GGUF file, or a PEFT folder.")
GET_GGUF = "No other loader reads this format. A GGUF version of the model would run on llama.cpp."


def wrong_format(model: ModelFacts, *formats: str) -> Misfit | None:
    if model.format not in formats:
        return Misfit(
            f"It reads {listed(formats)} models, not the {model.format} format.",
            is_about_format=True,
        )
    return odd_packing(model)


def odd_packing(model: ModelFacts) -> Misfit | None:
    usual = {"gptq": ("gptq", "gptq_v2"), "awq": ("gemm",)}.get(model.format)
    if usual and model.packing not in usual:
        return Misfit(
            f"It cannot read the {model.packing} packing. Get a plain {model.format} version."
        )
    return None


def wrong_adapter(chosen: Mapping[str, Any], kind: str) -> Misfit | None:
    """`kind` is GGUF or PEFT. The app has made sure that the path is one or the other."""
    given = "GGUF" if chosen.get("lora", "").lower().endswith(".gguf") else "PEFT"
    if "lora" in chosen and given != kind:
        return Misfit(f"It takes {kind} adapters, and this one is {given}.")
    return None


def wrong_gpu(
    hardware: Hardware, capability: float, *, amd: bool = False, advice: str = ""
) -> Misfit | None:
    if hardware.gpu_vendor not in (("nvidia", "amd") if amd else ("nvidia",)):
        lack = f"It needs an NVIDIA{' or AMD' if amd else ''} GPU."
    elif old := hardware.nvidia_below(capability):
        lack = f"It needs compute capability {capability}, and the {old.name} has {old.arch}."
    else:
        return None
    return Misfit(f"{lack} {advice}".strip())


def fp16_objection(hardware: Hardware) -> str | None:
    if gpu := hardware.slow_fp16_gpu:
        return f"Its kernels work in fp16, which is many times slower on the {gpu.name}."
    return None


def default_flash_attention(hardware: Hardware, capability: float) -> tuple[str, list[str]]:
    """The setting's value, and the reason if it is off."""
    if old := hardware.nvidia_below(capability):
        return "off", [f"The {old.name} is too old for flash attention, so it is off unless set."]
    return "on", []
