"""Moves a script that was started with any Python into the environment that its pins describe."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.environments.environment import Environment
from modules.paths import ROOT, cache_folder
from modules.progress import TerminalProgress


def own_environment(name: str) -> Environment:
    return Environment(ROOT / "requirements" / f"{name}.txt", cache_folder())


def enter(name: str, script: str) -> None:
    """Returns if this is that environment. Otherwise installs it and runs `script` there."""
    environment = own_environment(name)
    if Path(sys.prefix).resolve() == environment.folder.resolve():
        return
    try:
        with TerminalProgress() as progress:
            if not environment.build:
                progress.say(f"Installing into {environment.folder}. This happens once.")
            environment.install(progress)
    except (LoadstoneError, OSError) as error:
        sys.exit(f"Error: {error} Check the network and the disk; the same command resumes.")
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. The same command resumes it.")
    command = [str(environment.python), "-I", script, *sys.argv[1:]]
    if os.name == "nt":  # its exec returns to the shell at once
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
