"""Files out of a pinned package's wheel, kept in the test cache. Nothing is installed."""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from modules.environments.environment import digest
from modules.environments.recipe import read_pins
from modules.locks import locked
from modules.paths import ROOT, cache_folder


def unpacked(loader, package, only=()):
    """The folder to import it from. With `only`, just the Python whose path starts with one."""
    pins = (pin.partition(" ;")[0] for pin in read_pins(ROOT / "requirements" / f"{loader}.txt"))
    (pin,) = (pin for pin in pins if pin.startswith(f"{package}=="))
    name = pin.replace("==", "-") + (f"-{digest(only)}" if only else "")
    folder = cache_folder() / "test-sources" / name
    with locked(Path(f"{folder}.lock"), lambda: None):
        if not folder.is_dir():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", pin]
                subprocess.run([sys.executable, "-m", "pip", *download], cwd=scratch, check=True)
                with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
                    wanted = [n for n in wheel.namelist() if n.startswith(only) and n[-3:] == ".py"]
                    wheel.extractall(Path(scratch, "files"), wanted if only else None)
                Path(scratch, "files").rename(folder)
    return folder
