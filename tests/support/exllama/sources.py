"""Each library's Python, at the version that its loader pins. Nothing is compiled."""

import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from modules.environments.recipe import read_pins
from modules.locks import locked
from modules.paths import ROOT, cache_folder
from tests.support.engines import environment_of


def source_of(loader):
    """The folder to import it from."""
    if loader == "exllama":  # the user's own copy; without one, the test is skipped
        return Path(os.environ.get("EXLLAMA_V1_FOLDER") or environment_of(loader).record.source)
    pins = read_pins(ROOT / "requirements" / f"{loader}.txt")
    (pin,) = (pin for pin in pins if pin.startswith(f"{loader}=="))
    folder = cache_folder() / "test-sources" / pin.replace("==", "-")
    with locked(Path(f"{folder}.lock"), lambda: None):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", pin]
                subprocess.run([sys.executable, "-m", "pip", *download], cwd=scratch, check=True)
                with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                    wheel.extractall(Path(scratch, "files"))
                Path(scratch, "files").rename(folder)
    return folder
