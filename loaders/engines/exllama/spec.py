"""What ExLlama v1 runs. Beyond plain Llama it gives wrong output and no error."""

from collections.abc import Mapping
from typing import Any

from loaders.engines.transformers import rope
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import gpu_library_footprint
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import fp16_objection, wrong_format, wrong_gpu
from loaders.torch_builds import GPU_TEST


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "gptq"):
        return misfit
    if model.architecture not in ("llama", "mistral"):
        return Misfit(f"It runs only Llama's layout, not the {model.architecture} architecture.")
    shape = model.shape
    unread = {
        f"{model.bits:g}-bit weights": model.bits != 4,
        "gptq_v2 zero points": model.packing == "gptq_v2",
        "pickled weights": model.is_pickled,
        "biases": model.has_biases,
        "RoPE scaling": model.has_rope_scaling,
        "sliding attention window": any(layer.window for layer in shape.layers),
        "tied embeddings": not model.weights.output,
        "head size": shape.head_size * shape.heads != shape.width,
    }
    if feature := next((feature for feature, present in unread.items() if present), None):
        return Misfit(f"It would not read this model's {feature} rightly.")
    reasons = ["It has fast kernels for 4-bit GPTQ Llama models."]
    if any(gpu.is_instinct for gpu in hardware.gpus):
        reasons.append("Users report right answers from it on AMD Instinct cards.")
    fit = Fit(70, tuple(reasons), objection=fp16_objection(hardware))
    return wrong_gpu(hardware, 0, amd=True) or rope.wrong_scaling(model, chosen) or fit


SPEC = LoaderSpec(
    id="exllama",
    assess=assess,
    footprint=gpu_library_footprint,
    engine=EngineSpec(
        module="loaders.engines.exllama.engine",
        packages=("torch",),
        builds=None,
        smoke_test="from loaders.engines.exllama.engine import smoke_test; smoke_test()",
        gpu_test=GPU_TEST,
    ),
    settings=rope.SETTINGS,
    needs="It needs your own installation of ExLlama v1, a folder and its Python, since its "
    "makers publish no package.",
    aliases=("exllama_hf", "exllama-hf"),
)
