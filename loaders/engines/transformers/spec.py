"""What Transformers runs, and which torch it needs on each machine."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders import rules
from loaders.engines.transformers import embedder_spec, kernels, rope
from loaders.engines.transformers.architectures import ARCHITECTURES
from loaders.engines.transformers.memory import EXPANDED_FORMATS, own_footprint
from loaders.facts import DTYPE_BYTES, UNQUANTISED, ModelFacts
from loaders.hardware import Hardware
from loaders.registry import EngineSpec, Extra, Fit, LoaderSpec, Misfit
from loaders.settings import Setting
from loaders.torch_builds import GPU_TEST, torch_builds

QUANTISED = ("gptq", "awq", "aqlm", "bitsandbytes", "compressed-tensors", "fp8")
FIXED_POSITIONS = ("gpt2", "gpt_neo", "gpt_bigcode", "opt")  # a learned table, which just ends
NEEDS_TRUST = (
    "The model's own code is run only if the command that names it has --trust-remote-code."
)
SMOKE_TEST = """
import torch, transformers, loaders.engines.transformers.engine
sizes = dict(vocab_size=8, hidden_size=32, intermediate_size=8, num_attention_heads=2)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=1, **sizes))
assert model(torch.tensor([[1, 2]])).logits.isfinite().all()
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if model.format not in UNQUANTISED + QUANTISED:
        return Misfit(f"It does not read the {model.format} format.", is_about_format=True)
    runs_code = model.has_own_code and chosen.get("trust_remote_code")
    if model.architecture not in ARCHITECTURES and not runs_code:
        lack = f"It has no {model.architecture} architecture built in."
        return Misfit(f"{lack} {NEEDS_TRUST}" if model.has_own_code else lack)
    dtype = chosen.get("dtype", _best_dtype(model, hardware))
    if misfit := (
        rules.odd_packing(model)
        or rules.wrong_adapter(chosen, "PEFT")
        or _wrong_machine(model, hardware, chosen)
        or _wrong_positions(model, chosen)
    ):
        return misfit
    if "quantise" in chosen and model.quantisation:
        return Misfit("The model is quantised already. Leave quantise unset.")
    no_flash = _against_flash_attention(hardware, dtype)
    if no_flash and chosen.get("flash_attention") == "on":
        return Misfit(f"Flash attention {no_flash}. Leave flash_attention unset.")
    kernel = kernels.choose(model, hardware, chosen, dtype)
    if isinstance(kernel, Misfit):
        return kernel
    reasons = [_how_it_runs(model, chosen, dtype), *kernel.reasons]
    reasons += ["As set, it runs the model's own code."] * bool(runs_code)
    defaults = {"dtype": _best_dtype(model, hardware), **kernel.defaults}
    if no_flash and hardware.gpu_vendor != "apple":
        reasons.append(f"It uses no flash attention, which {no_flash}.")
        defaults["flash_attention"] = "off"
    reasons += _about_bfloat16(model, hardware, chosen, dtype)
    if (reach := rope.reach(model, chosen)) != model.trained_context:
        reasons.append(f"As set, RoPE scaling stretches its context to about {reach} tokens.")
    return Fit(
        _rank(model, hardware, kernel),
        tuple(reasons),
        defaults=defaults,
        stretched_context=reach,
        needs_extra=model.format in kernels.FORMATS,
    )


def _wrong_machine(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]
) -> Misfit | None:
    if hardware.gpu_vendor == "intel":
        return Misfit("Loadstone has no build of it for Intel GPUs.")
    if model.format == "aqlm" and hardware.gpu_vendor not in (None, "nvidia"):
        return Misfit("AQLM's kernels are known to work only on NVIDIA GPUs and on the CPU.")
    needed = 5.0
    if model.format == "bitsandbytes" or "quantise" in chosen:
        if (hardware.os, hardware.cpu_arch) == ("macos", "x86_64"):
            return Misfit("bitsandbytes has no build for Intel Macs.")
        needed = 7.5 if model.bits == 8 or chosen.get("quantise") == "8bit" else 6.0
    return rules.wrong_gpu(hardware, needed) if hardware.gpu_vendor == "nvidia" else None


def _wrong_positions(model: ModelFacts, chosen: Mapping[str, Any]) -> Misfit | None:
    if model.architecture not in FIXED_POSITIONS:
        return rope.wrong_scaling(model, chosen)
    if (limit := model.trained_context) and chosen.get("ctx_size", 0) > limit:
        return Misfit(f"This model has only {limit} positions. Set the context to that or less.")
    return Misfit(rope.NO_ROPE) if rope.asked_for(chosen) else None


def _against_flash_attention(hardware: Hardware, dtype: str) -> str | None:
    """torch has such a kernel for the CPU, and for recent GPUs in 16 bits."""
    if hardware.nvidia_below(8.0):
        return "needs compute capability 8.0"
    if lacking := next((g for g in hardware.gpus if g.vendor == "apple" or not g.has_bf16), None):
        return f"has no kernel for the {lacking.name}"
    return "needs 16 bits on a GPU" if hardware.gpus and dtype == "float32" else None


def _how_it_runs(model: ModelFacts, chosen: Mapping[str, Any], dtype: str) -> str:
    if width := chosen.get("quantise"):
        return f"As set, bitsandbytes rounds the weights to {width[0]} bits as they load."
    if model.format in EXPANDED_FORMATS:
        return f"It expands the weights to {dtype} as they load, so the format saves no memory."
    return "It runs the model's files as they are."


def _about_bfloat16(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any], dtype: str
) -> list[str]:
    lacking = next((gpu for gpu in hardware.gpus if not gpu.has_bf16), None)
    if lacking and dtype == "bfloat16":
        return [f"The {lacking.name} has no bfloat16, so as set it may crawl or fail."]
    if lacking and model.dtype == "bfloat16" and "dtype" not in chosen:
        return [f"It computes in {dtype}: the {lacking.name} lacks the model's own type."]
    return []


def _rank(model: ModelFacts, hardware: Hardware, kernel: kernels.Choice) -> int:
    if model.format not in kernels.FORMATS or not hardware.gpus:
        return 60
    if not kernel.is_fast:
        return 30
    return 70 if model.format == "awq" else 60


def _best_dtype(model: ModelFacts, hardware: Hardware) -> str:
    """The stored type, where the device computes in it natively."""
    if not hardware.gpus:
        is_native = model.dtype == "bfloat16" and "avx512_bf16" in hardware.cpu_features
        return "bfloat16" if is_native else "float32"
    if model.dtype == "bfloat16" and not all(gpu.has_bf16 for gpu in hardware.gpus):
        return "float16"
    return "float16" if model.quantisation and model.dtype == "float32" else model.dtype


DTYPE = Setting(str, "The type that it computes in.", choices=tuple(DTYPE_BYTES))
TRUST = Setting(
    bool,
    "Run the Python in the named model's folder. It can do anything that you can.",
    command_line_only=True,
)
ENGINE = EngineSpec(
    module="loaders.engines.transformers.engine",
    packages=("torch", "transformers"),
    builds=lambda hardware: torch_builds(hardware, size_mib=1200),
    smoke_test=SMOKE_TEST,
    gpu_test=GPU_TEST,
    extra=Extra(
        ("gptqmodel", "pypcre", "defuser"),
        "GPTQModel needs a C compiler, and either git or PCRE2's headers.",
    ),
    installs_itself=True,
)
SPEC = LoaderSpec(
    id="transformers",
    can_be_deterministic=True,
    assess=assess,
    footprint=own_footprint,
    engine=ENGINE,
    settings={
        "dtype": DTYPE,
        "kernel": kernels.SETTING,
        "quantise": rules.QUANTISE,
        "flash_attention": rules.FLASH_ATTENTION,
        "lora": rules.LORA,
        "trust_remote_code": TRUST,
        **rope.SETTINGS,
    },
    offload_worth=0.2,  # layers in RAM are copied to the GPU for every token, or stay if packed
    aliases=("huggingface", "hf"),
    takes_codecs=True,
    embedder=LoaderSpec(
        id="transformers",
        assess=embedder_spec.assess,
        footprint=embedder_spec.footprint,
        engine=replace(ENGINE, module=embedder_spec.MODULE),
        settings={"dtype": DTYPE},
    ),
)
