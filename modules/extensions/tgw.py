"""Runs a text-generation-webui `script.py` through our hooks."""

from loaders.errors import LoadstoneError
from modules.extensions.manifest import Manifest


def adapt(manifest: Manifest, revision: int) -> object:
    raise LoadstoneError("script.py is not read.")
