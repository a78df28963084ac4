"""Sampler presets: YAML files that name only the settings they change."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.settings import Setting, declared, updated
from modules.library.inspection import Model
from modules.paths import ROOT

DEFAULT_PRESET = "Balanced"


class Presets:
    def __init__(self, data: Path, extra_settings: Callable[[], Mapping[str, Setting]]) -> None:
        self._folders, self._extra_settings = [data / "presets", ROOT / "presets"], extra_settings

    def names(self) -> list[str]:
        return sorted({path.stem for folder in self._folders for path in folder.glob("*.yaml")})

    def values(self, name: str | None, model: Model | None) -> dict[str, Any]:
        """The settings that a preset sets. With no name, the default for that model."""
        return dataclasses.asdict(load_preset(name or DEFAULT_PRESET, self._folders))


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
