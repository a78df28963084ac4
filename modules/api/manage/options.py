"""The load settings that a request may give.

They are named one by one, so that a new setting is closed to the network until it is added here.
None may run code, name a path or open a port.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec, find_loaders
from modules.api.errors import unsupported
from modules.api.extras import described
from modules.planning.options import load_settings, parse_options

ALLOWED = (
    *("loader", "ctx_size", "cache_type", "threads", "dtype", "quantise"),
    *("deterministic", "speculation", "throughput", "batch_invariant"),
    *("gpu_layers", "gpu_split", "autosplit", "cpu_experts"),
    *("flash_attention", "kernel", "fp16_kernels"),
    *("compress_pos_emb", "alpha_value", "rope_freq_base"),
)


def read_options(given: Mapping[str, Any], specs: Sequence[LoaderSpec]) -> dict[str, Any]:
    """A null stays, since it overrules what is saved."""
    options: dict[str, Any] = {}
    for name, value in given.items():
        param = f"options.{name[:60]}"
        if name not in ALLOWED:
            advice = f"A request may set only {', '.join(ALLOWED)}. Others need the command line."
            raise unsupported(param, advice)
        try:
            options |= {name: None} | parse_options({name: value}, specs)
        except LoadstoneError as error:
            raise LoadstoneError(str(error), error.code, param) from error
    return options


def describe_options(schema: dict[str, Any]) -> None:
    specs = find_loaders()
    settings = load_settings(specs)
    properties = {name: described(settings[name]) for name in ALLOWED}
    properties["loader"]["examples"] = [spec.id for spec in specs]
    schema.update(properties=properties, additionalProperties=False)
