"""What Transformers runs, and which torch it needs on each machine."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.engines.transformers.architectures import ARCHITECTURES
from loaders.engines.transformers.memory import footprint
from loaders.facts import DTYPE_BYTES, UNQUANTISED, ModelFacts
from loaders.hardware import Hardware
from loaders.memory import block_cache_types
from loaders.registry import EngineSpec, Extra, Fit, LoaderSpec, Misfit
from loaders.settings import Setting
from loaders.torch_builds import GPU_TEST, torch_builds

# Given a quantisation that it does not know, Transformers warns and runs on random weights.
QUANTISED = ("gptq", "awq", "aqlm", "bitsandbytes", "compressed-tensors", "fp8")
FIXED_POSITIONS = ("gpt2", "gpt_neo", "gpt_bigcode", "opt")  # a learned table, which just ends


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if model.format not in UNQUANTISED + QUANTISED:
        return Misfit(f"It does not read the {model.format} format.", is_about_format=True)
    if model.architecture not in ARCHITECTURES:
        lack = f"It has no {model.architecture} architecture built in"
        return Misfit(f"{lack}, and a model's own code is never run.")
    if misfit := rules.odd_packing(model) or _wrong_gpu(model, hardware):
        return misfit
    limit = model.trained_context
    if model.architecture in FIXED_POSITIONS and limit and chosen.get("ctx_size", 0) > limit:
        return Misfit(f"This model has only {limit} positions. Set the context to that or less.")
    rank, reasons = _rank(model, hardware)
    dtype = _best_dtype(model, hardware)
    if lacking := next((gpu for gpu in hardware.gpus if not gpu.has_bf16), None):
        if chosen.get("dtype") == "bfloat16":
            reasons.append(f"The {lacking.name} has no bfloat16, so as set it may crawl or fail.")
        elif model.dtype == "bfloat16" and "dtype" not in chosen:
            reasons.append(
                f"It computes in {dtype}: the {lacking.name} lacks the model's own type."
            )
    return Fit(
        rank,
        tuple(reasons),
        cache_types=block_cache_types(model.shape),
        defaults={"dtype": dtype},
    )


def _wrong_gpu(model: ModelFacts, hardware: Hardware) -> Misfit | None:
    if hardware.gpu_vendor == "intel":
        return Misfit("Loadstone has no build of it for Intel GPUs.")
    if model.format == "aqlm" and hardware.gpu_vendor not in (None, "nvidia"):
        return Misfit("AQLM's kernels are known to work only on NVIDIA GPUs and on the CPU.")
    needed = (7.5 if model.bits == 8 else 6.0) if model.format == "bitsandbytes" else 5.0
    return rules.wrong_gpu(hardware, needed) if hardware.gpu_vendor == "nvidia" else None


def _rank(model: ModelFacts, hardware: Hardware) -> tuple[int, list[str]]:
    reasons = ["It runs the model's files as they are."]
    if hardware.nvidia_below(8.0):
        reasons.append("It uses no flash attention, which needs compute capability 8.0.")
    if model.format not in ("gptq", "awq") or not hardware.gpus:
        return 60, reasons
    gpu = hardware.slow_fp16_gpu or hardware.nvidia_below(7.5)
    if gpu or hardware.gpu_vendor != "nvidia":
        kernels = "no AWQ kernel" if model.format == "awq" else "no ExLlama or Marlin kernel"
        name = (gpu or hardware.gpus[0]).name
        return 30, [*reasons, f"There is {kernels} for the {name}, so it unpacks weights slowly."]
    return 70 if model.format == "awq" else 60, reasons


def _best_dtype(model: ModelFacts, hardware: Hardware) -> str:
    """The stored type, where the device computes in it natively."""
    if not hardware.gpus:
        is_native = model.dtype == "bfloat16" and "avx512_bf16" in hardware.cpu_features
        return "bfloat16" if is_native else "float32"
    if model.dtype == "bfloat16" and not all(gpu.has_bf16 for gpu in hardware.gpus):
        return "float16"
    return model.dtype


SPEC = LoaderSpec(
    id="transformers",
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.transformers.engine",
        packages=("torch", "transformers"),
        builds=lambda hardware: torch_builds(hardware, size_mib=1200),
        smoke_test="import accelerate, torch, transformers; torch.ones(2).sum()",
        gpu_test=GPU_TEST,
        extra=Extra(
            ("gptqmodel", "pypcre", "defuser"),
            "GPTQModel needs a C compiler, and either git or PCRE2's headers.",
        ),
        installs_itself=True,
    ),
    settings={"dtype": Setting(str, "The type that it computes in.", choices=tuple(DTYPE_BYTES))},
    offload_worth=0.2,  # layers in RAM are copied to the GPU for every token
    aliases=("huggingface", "hf"),
)
