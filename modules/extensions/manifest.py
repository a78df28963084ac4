"""What is known of an extension without running it: its folder, and its extension.yaml."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.memory import Packing
from loaders.plugins import API_VERSION
from loaders.protocol import well_formed
from loaders.sampling import Sampling
from loaders.settings import Setting, declared, listed
from modules.extensions.cache_types import read_cache_types
from modules.extensions.tgw_source import read_params
from modules.files import read_at_most
from modules.parsing import parse_document

MAX_BYTES = 2**20

PARTS = ("extension.yaml", "app.py", "worker.py", "script.py")
CODE_FILES = ("*.py", "*/*.py", "*/*/*.py")  # any deeper would walk its author's .venv
KINDS: dict[str, type] = {"bool": bool, "int": int, "float": float, "text": str, "texts": tuple}
_TEXT_KEYS = ("title", "description", "version")
KEYS = ("api", *_TEXT_KEYS, "on_by_default", "runs_ahead", "settings", "samplers", "cache_types")
SETTING_KEYS = ("type", "default", "help", "min", "max", "choices")
_NAME = re.compile("[a-z][a-z0-9_]*")


@dataclass(frozen=True)
class Manifest:
    name: str
    folder: Path
    origin: str  # bundled, folder or package
    title: str = ""
    description: str = ""
    version: str = ""
    on_by_default: bool = False
    runs_ahead: bool = False  # its chat hooks may be asked about a message that is never sent
    settings: dict[str, Setting] = field(default_factory=dict)
    # A sampler's settings are set by presets, flags and requests, as the built-in ones are.
    samplers: dict[str, dict[str, Setting]] = field(default_factory=dict)
    cache_types: dict[str, Packing] = field(default_factory=dict)
    problem: str = ""  # why it cannot be used

    @property
    def sampler_settings(self) -> dict[str, Setting]:
        return {name: each for group in self.samplers.values() for name, each in group.items()}

    def has(self, part: str) -> bool:
        return (self.folder / part).is_file()


def is_extension(folder: Path) -> bool:
    """Not if it cannot be read, as another user's folder cannot."""
    return any(os.path.isfile(folder / part) for part in PARTS)


def read_manifest(name: str, folder: Path, origin: str) -> Manifest:
    """A fault in the file becomes the result's `problem`."""
    path, title = folder / "extension.yaml", re.sub("[_-]+", " ", name).capitalize()
    is_script = (folder / "script.py").is_file() and not (folder / "app.py").is_file()
    display_name, params = read_params(folder) if is_script else ("", {})
    try:
        document = (parse_document(read_at_most(path, MAX_BYTES)) if path.is_file() else None) or {}
        _check_keys(document, KEYS, "It")
        if Setting(int, "", 1).parse("api", document.get("api", 1)) > API_VERSION:
            raise LoadstoneError("It was written for a newer Loadstone's hooks. Update Loadstone.")
        texts = {key: _text(document[key]) for key in _TEXT_KEYS if document.get(key)}
        samplers = _mapping(document.get("samplers"), "samplers")
        codecs = _mapping(document.get("cache_types"), "cache_types")
        manifest = Manifest(
            name,
            folder,
            origin,
            **{"title": display_name or title} | texts,
            # Code that a user has only copied in does not run until they say so.
            on_by_default=origin == "bundled" and bool(document.get("on_by_default")),
            runs_ahead=Setting(bool, "").parse("runs_ahead", document.get("runs_ahead", False)),
            settings=params | _settings(document.get("settings")),
            samplers={each: _settings(group, each) for each, group in samplers.items()},
            cache_types=read_cache_types(codecs, folder),
        )
        if taken := manifest.sampler_settings.keys() & declared(Sampling).keys():
            raise LoadstoneError(f"Loadstone has a setting {min(taken)} of its own.")
        return manifest
    except (LoadstoneError, OSError) as error:
        return Manifest(
            name, folder, origin, title, problem=_text(f"extension.yaml: {error}")[:1000]
        )


def _settings(section: Any, group: str = "") -> dict[str, Setting]:
    entries = _mapping(section, group or "settings")
    return {name: _setting(name, entry, group) for name, entry in entries.items()}


def _setting(name: str, entry: Any, group: str) -> Setting:
    _check_keys(entry, SETTING_KEYS, name)
    if group and not name.startswith(f"{group}_"):  # it shares a request with `model` and `stream`
        raise LoadstoneError(f"A sampler's setting begins with its name, as in {group}_{name}.")
    kinds = Setting(str, "", choices=tuple(KINDS))
    kind = KINDS[kinds.parse(f"{name}'s type", entry.get("type"))]
    bound = Setting(int if kind is int else float, "")
    low, high = (
        None if entry.get(key) is None else bound.parse(f"{name}'s {key}", entry[key])
        for key in ("min", "max")
    )
    if (listing := entry.get("choices") or []) and kind is not str:
        raise LoadstoneError(f"{name} has choices, so its type must be text.")
    listing = [*map(_choice, listing)] if isinstance(listing, list) else listing
    choices = Setting(tuple, "").parse(f"{name}'s choices", listing)
    parts = kind, _text(entry.get("help") or ""), low, high, (), choices
    if (default := entry.get("default")) is None:
        default = choices[0] if choices else low if low and kind in (int, float) else kind()
    return Setting(*parts, Setting(*parts).parse(f"{name}'s default", default), group)


def _text(value: object) -> str:
    return well_formed(str(value)).strip()


def _choice(value: Any) -> Any:
    """YAML reads 8 as a number, and on and off as booleans."""
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value) if isinstance(value, (int, float)) else value


def _mapping(section: Any, what: str) -> dict[str, Any]:
    if not isinstance(section := section or {}, dict):
        raise LoadstoneError(f"{what} must be lines of `name: value`.")
    if odd := [key for key in section if not (isinstance(key, str) and _NAME.fullmatch(key))]:
        raise LoadstoneError(f"{odd[0]!r} is not a name of small letters, digits and underscores.")
    return section


def _check_keys(section: Any, known: tuple[str, ...], what: str) -> None:
    if not isinstance(section, dict):
        raise LoadstoneError(f"{what} must be lines of `name: value`.")
    if unknown := [str(key) for key in section if key not in known]:
        raise LoadstoneError(f"{what} has {listed(unknown)}, and may have {listed(known, 'or')}.")
