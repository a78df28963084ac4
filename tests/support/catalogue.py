"""The loaders and cache types of a new data folder, with whatever extensions a test adds."""

import functools
import tempfile
from pathlib import Path

from modules.services import Services
from tests.support.guide import write_files

_NEW_DATA = tempfile.TemporaryDirectory(prefix="loadstone-test-")


@functools.cache
def usual_catalogue():
    return Services(Path(_NEW_DATA.name)).catalogue


def add_extension(services, name, **files):
    """Writes it and turns it on. A file's name is given with an underscore for its dot."""
    named = {".".join(key.rsplit("_", 1)): text for key, text in files.items()}
    write_files(services.extensions.folder / name, named)
    services.extensions.reload()
    services.extensions.enable(name, True)
    return services.extensions.named(name)
