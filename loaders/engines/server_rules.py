"""What the specs of vLLM and SGLang share. Standard library only."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders import rules
from loaders.engines.server_commands import head_of
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import MIB, Footprint, Setup, gpu_library_footprint
from loaders.registry import Build, Fit, Misfit
from loaders.servers import layout_of
from loaders.settings import Setting

FORMATS = ("safetensors", "gptq", "awq", "fp8", "compressed-tensors")
NEED_BF16 = ("gemma2", "gemma3", "gemma3_text", "glm4", "shieldgemma2")  # they overflow in fp16
GROUP_SIZES = (-1, 32, 64, 128)  # that the Marlin kernels take
MANY_SLOTS, FEW_SLOTS = 256, 16
GRAPHS = 1536 * MIB  # the CUDA graphs that they record, and their attention's workspace
HOST = 4096 * MIB  # several processes, each with torch

SETTINGS = {
    "lora": rules.LORA,
    "quantise": rules.QUANTISE,
    "batch_invariant": Setting(
        bool, "Slower kernels, with which a serving engine's replies do not sway each other."
    ),
    "nodes": Setting(
        int,
        "The machines that share the model, this one among them. Command line only.",
        1,
        64,
        ("nnodes",),
        command_line_only=True,
    ),
    "head_address": Setting(
        str,
        "This machine's IPv4 address, as the other nodes reach it. Command line only.",
        command_line_only=True,
    ),
}


def wrong_machine(hardware: Hardware, capability: float) -> Misfit | None:
    """Their makers' packages on PyPI are for Linux and CUDA 13."""
    own = "Its makers have builds for AMD: run one yourself, and add it as a remote model."
    advice = own if (hardware.os, hardware.gpu_vendor) == ("linux", "amd") else ""
    if misfit := rules.wrong_gpu(hardware, capability, advice=advice):
        return misfit
    if hardware.os != "linux":
        return Misfit("It runs only on Linux.")
    if 0 < hardware.cuda_version < 13:
        return Misfit(f"It needs a driver for CUDA 13, and this one runs {hardware.cuda_version}.")
    return None


def builds(hardware: Hardware, capability: float, size_mib: int) -> list[Build] | Misfit:
    """One GPU that qualifies is enough."""
    newest = sorted(hardware.gpus, key=lambda gpu: gpu.compute_capability)[-1:]
    misfit = wrong_machine(replace(hardware, gpus=tuple(newest)), capability)
    return misfit or [Build("cuda 13", size_mib)]


def assess(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any], capability: float, edge: int
) -> Fit | Misfit:
    """`edge` puts one of them before the other."""
    misfit = (
        rules.wrong_format(model, *FORMATS)
        or wrong_machine(hardware, capability)
        or _wrong_weights(model, hardware)
        or _wrong_settings(model, chosen)
        or _wrong_spread(model, hardware, chosen)
    )
    if misfit:
        return misfit
    if chosen.get("throughput"):
        rank, slots = 98, MANY_SLOTS
        reasons = [f"You asked for throughput, and it writes up to {slots} replies at once."]
        reasons.append("It fills the free memory with cache. gpu_split sets a limit.")
    else:
        rank, slots = 10, FEW_SLOTS
        reasons = ["It is slow to start, so it comes first only if you ask for throughput."]
    if "quantise" in chosen:
        reasons.append("It rounds the weights to fp8 as it loads them.")
    return Fit(
        rank + edge,
        tuple(reasons),
        cache_types=("f16",) if hardware.nvidia_below(8.0) else ("f16", "fp8"),
        defaults={"slots": slots, "dtype": _dtype(model, hardware)},
        objection=rules.fp16_objection(hardware),
    )


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    need = gpu_library_footprint(model, setup)
    sampling = 16 * model.shape.vocabulary * setup.settings["slots"]  # four float32 rows a reply
    weights = need.weights.scaled(layers=0.5 if "quantise" in setup.settings else 1)
    return replace(need, weights=weights, working=need.working + GRAPHS + sampling, host=HOST)


def _dtype(model: ModelFacts, hardware: Hardware) -> str:
    if model.architecture in NEED_BF16:
        return "bfloat16"
    in_fp16 = model.dtype == "float16" or model.format in ("gptq", "awq")  # as their scales are
    return "float16" if in_fp16 or hardware.nvidia_below(8.0) else "bfloat16"


def _wrong_weights(model: ModelFacts, hardware: Hardware) -> Misfit | None:
    if model.is_pickled:
        return Misfit("Its weights are pickled, and only our own readers open a pickle.")
    if model.architecture in NEED_BF16 and (old := hardware.nvidia_below(8.0)):
        return Misfit(f"It runs {model.architecture} only in bf16, which the {old.name} lacks.")
    if not (scheme := model.quantisation) or model.format not in ("gptq", "awq"):
        return None
    if model.format == "gptq" and not (scheme.bits in (4, 8) and scheme.symmetric):
        return Misfit("It reads only symmetric GPTQ, of 4 or 8 bits.")
    if model.format == "awq" and scheme.bits != 4:
        return Misfit("It reads only AWQ of 4 bits.")
    if scheme.group_size not in GROUP_SIZES:
        return Misfit(f"Its kernels take groups of 32, 64 or 128, not {scheme.group_size}.")
    return None


def _wrong_settings(model: ModelFacts, chosen: Mapping[str, Any]) -> Misfit | None:
    if "quantise" in chosen and (chosen["quantise"] != "8bit" or model.format != "safetensors"):
        return Misfit("It rounds only an unquantised model, and only to 8bit.")
    if model.trained_context and chosen.get("ctx_size", 0) > model.trained_context:
        return Misfit(f"It goes no further than the model's {model.trained_context} tokens.")
    return rules.wrong_adapter(chosen, "PEFT")


def _wrong_spread(
    model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]
) -> Misfit | None:
    nodes, layers = chosen.get("nodes", 1), len(model.shape.layers)
    if len({gpu.name for gpu in hardware.gpus}) > 1:
        return Misfit("It gives every GPU an equal share, so they must be of one kind.")
    if nodes > 1 and not head_of(chosen):
        return Misfit(
            "With several nodes, head_address must be this machine's IPv4 address on their "
            "network, such as 10.0.0.1 or 10.0.0.1:29500."
        )
    if nodes == 1 and "head_address" in chosen:
        return Misfit("head_address is for several machines. Set nodes too.")
    if (stages := layout_of(model, len(hardware.gpus), nodes).stages) > layers:
        return Misfit(f"The model's {layers} layers cannot be cut into {stages} stages.")
    return None
