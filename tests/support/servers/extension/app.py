"""An extension whose loader launches a real llama-server, as vLLM's spec launches vLLM."""

from loaders.engines.kit import (
    EngineSpec,
    Fit,
    Footprint,
    Invocation,
    LoaderSpec,
    Misfit,
    ServerSpec,
)
from loaders.engines.llama_cpp.dialect import DIALECT
from loaders.servers import Command
from modules.extensions.hooks import hook


def assess(model, hardware, chosen):
    return Fit(5, ("It is a server.",)) if model.format == "gguf" else Misfit("It reads GGUF.")


def footprint(model, setup):
    return Footprint(model.weights, [0] * len(model.shape.layers), 0, 0)


def invoke(job):
    arguments = job.path, str(job.port), job.key, str(job.ctx_size)
    # As `ray start` does, the first command leaves a daemon in a session of its own.
    first = "setsid", "--fork", "sleep", "600"
    return Invocation(arguments, slots=2, first=first, other_nodes=(Command(("join", "<b>")),))


@hook
def loaders():
    server = ServerSpec(invoke, lambda _: DIALECT, {"reading shards": "Loading the weights"})
    engine = EngineSpec("engine", borrows="llama.cpp", server=server)
    return [LoaderSpec("served", assess, footprint, engine)]
