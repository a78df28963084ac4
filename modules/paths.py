"""Where things are kept. Standard library only, since set-up needs it before any install."""

import os
import re
import sys
from pathlib import Path

from loaders.errors import LoadstoneError

ROOT = Path(__file__).resolve().parent.parent
LONGEST_NAME = 255

# Separators, what Windows forbids or silently strips, and its device names.
_UNSAFE_PART = re.compile(r'[\\<>:"|?*\x00-\x1f]|[. ]$|^$|^(?i:con|prn|aux|nul|com\d|lpt\d)(\.|$)')


def data_folder(chosen: str | None = None) -> Path:
    """Chats and downloaded models."""
    if chosen := chosen or os.environ.get("LOADSTONE_HOME"):
        return Path(chosen).expanduser().resolve()
    return _user_folder("XDG_DATA_HOME", ".local/share", "Application Support", "Data")


def cache_folder() -> Path:
    """Environments and compiled wheels. Every checkout and data folder shares them."""
    if chosen := os.environ.get("LOADSTONE_CACHE"):
        return Path(chosen).expanduser().resolve()
    return _user_folder("XDG_CACHE_HOME", ".cache", "Caches", "Cache")


def _user_folder(variable: str, linux: str, macos: str, windows: str) -> Path:
    if sys.platform == "win32":
        return Path(os.environ["LOCALAPPDATA"], "Loadstone", windows)
    if sys.platform == "darwin":
        return Path.home() / "Library" / macos / "Loadstone"
    return Path(os.environ.get(variable) or Path.home() / linux, "loadstone")


def inside(folder: Path, name: str) -> Path:
    """The path for a name from a user or a hub. It cannot lead out of `folder`."""
    parts = name.split("/")
    if any(len(part) > LONGEST_NAME for part in parts):
        raise LoadstoneError(f"{name[:60]!r}... is too long for a file name.", "invalid_request")
    if any(map(_UNSAFE_PART.search, parts)):
        raise LoadstoneError(f"{name!r} cannot be used as a file name.", "invalid_request")
    return folder.joinpath(*parts)
