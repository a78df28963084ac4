"""What vLLM runs."""

from collections.abc import Mapping
from typing import Any

from loaders.engines import server_rules
from loaders.engines.vllm.command import invoke
from loaders.engines.vllm.dialect import DIALECT
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.registry import EngineSpec, Fit, LoaderSpec, Misfit
from loaders.servers import ServerSpec
from loaders.torch_builds import GPU_TEST

OLDEST_GPU = 7.5
STAGES = {
    "Waiting for creating a placement group": "Waiting for the other nodes",
    "Loading safetensors checkpoint shards": "Loading the weights",
    "Dynamo bytecode transform": "Compiling",
    "Capturing CUDA graphs": "Recording CUDA graphs",
}


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    fit = server_rules.assess(model, hardware, chosen, OLDEST_GPU, edge=1)
    if isinstance(fit, Misfit):
        return fit
    if model.format == "gptq" and model.has_act_order:
        return Misfit("It no longer reads GPTQ with act-order.")
    if chosen.get("batch_invariant") and (old := hardware.nvidia_below(8.0)):
        return Misfit(f"The {old.name} is too old for its batch-invariant kernels.")
    return fit


SPEC = LoaderSpec(
    id="vllm",
    assess=assess,
    footprint=server_rules.footprint,
    engine=EngineSpec(
        module="loaders.engines.vllm.engine",
        packages=("vllm", "torch", "ray"),
        builds=lambda hardware: server_rules.builds(hardware, OLDEST_GPU, size_mib=9000),
        smoke_test="import ray, vllm.entrypoints.cli.serve",
        gpu_test=GPU_TEST,
        server=ServerSpec(invoke, lambda _: DIALECT, STAGES),
    ),
    settings=server_rules.SETTINGS,
)
