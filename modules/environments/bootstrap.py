"""Moves a script that was started with any Python into the environment that its pins describe."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.environments.recipe import Recipe, read_pins
from modules.paths import ROOT, cache_folder
from modules.progress import TerminalProgress


def own_recipe(name: str) -> Recipe:
    return Recipe(name, read_pins(ROOT / "requirements" / f"{name}.txt"), cache_folder())


def enter(name: str, script: str) -> None:
    """Returns if this is that environment. Otherwise installs it and runs `script` there."""
    recipe = own_recipe(name)
    environment = recipe.environment
    if Path(sys.prefix).resolve() == environment.folder.resolve():
        return
    try:
        with TerminalProgress() as progress:
            if not environment.record:
                progress.say(f"Installing into {environment.folder}. This happens once.")
            recipe.install(progress)
    except (LoadstoneError, OSError) as error:
        sys.exit(f"Error: {error} Check the network and the disk, and try again.")
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. The same command resumes it.")
    command = [str(environment.python), "-I", script, *sys.argv[1:]]
    if os.name == "nt":  # its exec returns to the shell at once
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
