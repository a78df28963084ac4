"""A remote server has its own copy of a model, so it is never a way to run local files."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from loaders.facts import ModelFacts, Weights
from loaders.hardware import Hardware
from loaders.memory import Footprint
from loaders.registry import Fit, LoaderSpec, Misfit
from loaders.server_dialect import dialect_of
from loaders.settings import listed

USUAL_CONTEXT = 8192
_THE_SERVERS_OWN = ("cache_type", "gpu_layers", "gpu_split", "threads", "throughput")


def assess(model: ModelFacts, _: Hardware, options: Mapping[str, Any]) -> Fit | Misfit:
    if not (served := model.served):
        reason = "It talks to a server at an address, and loads no files."
        return Misfit(reason, is_about_format=True)
    dialect = dialect_of(served.owner)
    reasons = [served.notice, f"It runs on {dialect.name}."]
    if served.replicas > 1:
        reasons.append(f"Each request goes to the least busy of {served.replicas} replicas.")
    if not (model.trained_context or "ctx_size" in options or model.embeds):
        reasons.append(
            f"The server does not state its context, so {USUAL_CONTEXT:,} tokens is assumed. "
            "Set the context size if it is another."
        )
    if unused := [name for name in _THE_SERVERS_OWN if name in options]:
        reasons.append(f"The server decides {listed(unused)}, so that has no effect here.")
    return Fit(
        rank=90,
        reasons=(*reasons, *(() if model.embeds else dialect.shortcomings)),
        cache_types=("f16", options.get("cache_type", "f16")),
        context_limit=model.trained_context or options.get("ctx_size", USUAL_CONTEXT),
    )


_FOR_ANY = LoaderSpec(
    id="remote",
    assess=assess,
    footprint=lambda *_: Footprint(Weights(), caches=(0,), working=0, host=0),
    at_address=True,
)
SPEC = replace(_FOR_ANY, embedder=_FOR_ANY)
