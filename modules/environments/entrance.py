"""Moves a script that was started with any Python into the environment that its pins describe.

Every command passes here twice, so this imports next to nothing. A note in the environment says
what it was made for, and only when no note fits does set-up come into it.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from modules.paths import ROOT, cache_folder

NOTE = "made-for.txt"


def enter(name: str, script: str) -> None:
    """Returns if this is that environment. Otherwise installs it and runs `script` there."""
    here, pins = Path(sys.prefix), ROOT / "requirements" / f"{name}.txt"
    wanted = ascii([sys.version_info[:2], os.path.realpath(sys.base_prefix), pins.read_bytes()])
    known = (here, *sorted((cache_folder() / "environments").glob(f"{name}-*")))
    folder = next((each for each in known if _is_made_for(each, wanted)), None)
    if not folder:
        from modules.environments.bootstrap import set_up

        folder = set_up(name).folder
        with suppress(OSError):  # the cache may be read-only
            (folder / NOTE).write_text(wanted, "ascii")
    if folder.resolve() != here.resolve():
        _hand_over([str(python_in(folder)), "-I", script, *sys.argv[1:]])


def python_in(folder: Path) -> Path:
    return folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _is_made_for(folder: Path, wanted: str) -> bool:
    try:
        is_whole = (folder / "installed.json").exists() and python_in(folder).exists()
        return is_whole and (folder / NOTE).read_bytes() == wanted.encode()
    except OSError:
        return False


def _hand_over(command: list[str]) -> None:
    if os.name == "nt":  # its exec returns to the shell at once
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
