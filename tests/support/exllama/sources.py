"""Each library's Python, at the version that its loader pins. Nothing is compiled."""

import os
from pathlib import Path

from tests.support.engines import environment_of
from tests.support.sources import unpacked


def source_of(loader):
    """The folder to import it from."""
    if loader == "exllama":  # the user's own copy; without one, the test is skipped
        return Path(os.environ.get("EXLLAMA_V1_FOLDER") or environment_of(loader).record.source)
    return unpacked(loader, loader)
