"""Installs the environment of the app, or of its tests."""

import sys

from loaders.errors import LoadstoneError
from modules.environments.environment import Environment
from modules.environments.recipe import Recipe, read_pins
from modules.paths import ROOT, cache_folder
from modules.progress import TerminalProgress


def own_recipe(name: str) -> Recipe:
    return Recipe(name, read_pins(ROOT / "requirements" / f"{name}.txt"), cache_folder())


def set_up(name: str) -> Environment:
    recipe = own_recipe(name)
    environment = recipe.environment
    try:
        with TerminalProgress() as progress:
            if not environment.record:
                progress.say(f"Installing into {environment.folder}. This happens once.")
            recipe.install(progress)
    except LoadstoneError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. LOADSTONE_CACHE names another folder to install into.")
    except KeyboardInterrupt:
        sys.exit("Set-up was interrupted. The same command resumes it.")
    return environment
