"""What QuIP# runs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders.engines.unpacking import transformers_4_footprint
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import BATCH_LIMIT, Footprint, Setup
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.rules import GET_GGUF, wrong_format, wrong_gpu

# Building a model shows that the installation's Transformers suits its copy of Llama.
SMOKE_TEST = """
import transformers
from loaders.engines.quip.engine import empty_model
layers = {"codesz": 8, "idx_dtype": "torch.int64", "lora_rank": 0, "rescale_WH": False}
empty_model(transformers.LlamaConfig(8, 64, 64, 1, 2, quip_params=layers))
"""
GPU_TEST = """
import torch, quiptools_cuda, fast_hadamard_transform
codes, grid = torch.zeros(1, 1, 8, 4).long().cuda(), torch.zeros(256).int().cuda()
weights = quiptools_cuda.decompress_packed_e8p(codes, grid)
assert fast_hadamard_transform.hadamard_transform(weights, 1.0).any().item()
"""


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if misfit := wrong_format(model, "quip") or wrong_gpu(hardware, 8.0, advice=GET_GGUF):
        return misfit
    if model.architecture != "llama":
        return Misfit(f"It runs only Llama, not the {model.architecture} architecture.")
    if model.has_biases:
        return Misfit("Its Llama has no biases, and this model has.")
    return Fit(70, ("QuIP# is its own format.",))


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """It works out every token's logits in 16 bits and then in 32, and unpacks layers in pairs."""
    need = transformers_4_footprint(model, replace(setup, settings={"dtype": "float16"}))
    logits = 6 * min(BATCH_LIMIT, setup.ctx_size) * model.shape.vocabulary
    second_layer = 6 * model.shape.width * model.shape.feed_forward
    return replace(need, working=need.working + logits + second_layer)


SPEC = LoaderSpec(
    id="quip",
    assess=assess,
    footprint=footprint,
    engine=EngineSpec(
        module="loaders.engines.quip.engine",
        packages=("torch", "transformers", "quiptools_cuda"),
        builds=None,
        smoke_test=SMOKE_TEST,
        gpu_test=GPU_TEST,
    ),
    needs="It needs your own installation of QuIP#, a folder and its Python, since its makers "
    "publish no package.",
    aliases=("quip#", "quip-sharp", "quipsharp"),
)
