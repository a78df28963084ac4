"""Reads the MODEL of a command: a path, a name in the library, or a hub address."""

import os
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.library.address import Address, parse_address
from modules.library.catalog import Library
from modules.library.inspection import Model


def local_model(library: Library, wanted: str, *, weights_needed: bool = True) -> Model | None:
    path = os.path.expanduser(wanted)
    if wanted and os.path.exists(path):
        return library.at(Path(path), weights_needed=weights_needed)
    if model := library.named(wanted, weights_needed=weights_needed):
        return model
    return library.named(hub_address(library, wanted).library_path, weights_needed=weights_needed)


def hub_address(library: Library, wanted: str) -> Address:
    try:
        address = parse_address(wanted)
    except LoadstoneError:
        raise library.not_found(wanted) from None
    if address.repo.lower().endswith(".gguf") or os.path.isdir(address.repo.partition("/")[0]):
        raise library.not_found(wanted)  # a mistyped path, which the hub need not hear of
    return address
