"""Sampler presets: YAML files that name only the settings they change."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from loaders.errors import LoadstoneError
from loaders.protocol import Sampling
from loaders.settings import declared, updated

DEFAULT_PRESET = "Balanced"


def load_preset(name: str, folders: Sequence[Path]) -> Sampling:
    """The first folder that has the name wins, whatever its case."""
    files = [path for folder in folders for path in sorted(folder.glob("*.yaml"))]
    path = next((path for path in files if path.stem.lower() == name.lower()), None)
    if path is None:
        known = ", ".join(sorted({path.stem for path in files}))
        raise LoadstoneError(
            f"There is no preset {name!r}. Choose from {known}.", "invalid_request"
        )
    try:
        values = yaml.safe_load(path.read_bytes()) or {}
        if not isinstance(values, dict):
            raise LoadstoneError("It must be lines of `setting: value`.")
        settings = declared(Sampling)
        known_keys = {*settings, *(alias for each in settings.values() for alias in each.aliases)}
        if unknown := [str(key) for key in values if key not in known_keys]:
            raise LoadstoneError(f"Loadstone has no setting {', '.join(unknown)}.")
        return updated(Sampling(), values)
    except (yaml.YAMLError, LoadstoneError) as error:
        raise LoadstoneError(
            f"The preset {path} cannot be used. {error}", "invalid_preset"
        ) from error
