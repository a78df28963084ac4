"""The load settings: those that every loader takes, and each loader's own."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from loaders.errors import LoadstoneError
from loaders.memory import CACHE_BYTES
from loaders.registry import LoaderSpec
from loaders.settings import Setting, parsed

Options = Mapping[str, Any]  # only what is set; the planner chooses the rest

CONTEXT_LIMIT = 2**24  # tokens
COMMON = {
    "loader": Setting(str, "Use this loader, even against the planner's advice."),
    "ctx_size": Setting(
        int,
        "Tokens that one request may use, prompt and reply. Concurrent requests share them.",
        16,
        CONTEXT_LIMIT,
        ("max_seq_len", "n_ctx"),
    ),
    "cache_type": Setting(
        str, "How the context is stored. q8 takes about half of f16.", choices=tuple(CACHE_BYTES)
    ),
    "gpu_layers": Setting(
        int,
        "Layers on the GPU. 0 keeps the model on the CPU; -1 is all.",
        -1,
        10_000,
        ("n_gpu_layers",),
    ),
    "gpu_split": Setting(list, "The most GiB to use on each GPU, such as 10,24.", 0, 2**20),
    "threads": Setting(int, "CPU threads. Unset, one per core.", 1, 1024),
    "deterministic": Setting(
        bool, "A seed always gives the same text. Replies then take turns, which is slower."
    ),
    "speculation": Setting(
        str,
        "Guess several tokens at once while that is quicker. Unset, auto.",
        choices=("auto", "off"),
    ),
    "environment": Setting(
        str, "Run in this installed environment of the loader, in place of the current one."
    ),
    "throughput": Setting(
        bool, "Prefer a serving engine, which writes many replies at once and fills the GPU."
    ),
}


def load_settings(specs: Sequence[LoaderSpec], *, command_line: bool = False) -> dict[str, Setting]:
    """No request, page or file may open a port or run code, so they are offered fewer."""
    types = dict.fromkeys([*CACHE_BYTES, *(name for spec in specs for name in spec.coded_types)])
    own = {name: setting for spec in specs for name, setting in spec.settings.items()}
    own = {name: each for name, each in own.items() if command_line or not each.command_line_only}
    return COMMON | {"cache_type": replace(COMMON["cache_type"], choices=tuple(types))} | own


def parse_options(
    values: Mapping[str, Any], specs: Sequence[LoaderSpec], *, command_line: bool = False
) -> dict[str, Any]:
    options = parsed(load_settings(specs, command_line=command_line), values)
    if "loader" in options:
        options["loader"] = find_loader(specs, options["loader"]).id
    if "lora" in options:  # it may be saved, and used from another folder
        options["lora"] = os.path.abspath(os.path.expanduser(options["lora"].strip("\"'")))
    return options


def as_commanded(options: Options, given: Options, specs: Sequence[LoaderSpec]) -> Options:
    """What is stored may have come from a backup, so it adds nothing that needs a command."""
    settings = (each for spec in specs for each in spec.settings.items())
    guarded = {name for name, setting in settings if setting.command_line_only}
    return {k: v for k, v in options.items() if k not in guarded or given.get(k) == v}


def without_loader(options: Options) -> dict[str, Any]:
    """The part that any loader takes."""
    shared = COMMON.keys() - {"loader", "environment"}
    return {name: value for name, value in options.items() if name in shared}


def find_loader(specs: Sequence[LoaderSpec], name: str) -> LoaderSpec:
    for spec in specs:
        if spec.answers_to(name):
            return spec
    known = ", ".join(spec.id for spec in specs)
    raise LoadstoneError(f"There is no loader {name!r}. Choose from {known}.", "invalid_request")


def for_embedding(options: Options) -> Options:
    """Of a chat model's options, those that are about the machine."""
    kept = ("threads", "gpu_split", *(["gpu_layers"] if options.get("gpu_layers") == 0 else []))
    return {name: value for name, value in options.items() if name in kept}
