"""Names that are also the names of files, as presets' and notebooks' are."""

import re
import unicodedata
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.paths import inside

LONGEST = 60  # characters; at four bytes each they still fit a file name


def folded(name: str) -> str:
    """Names that some file system takes for the same are the same everywhere."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def checked(name: str) -> str:
    """The name without its spare spaces, if it can be a file's."""
    if not (name := " ".join(name.split())):
        raise LoadstoneError("Give the preset a name.", "invalid_request")
    if name != made_safe(name):
        message = f"{name[:80]!r} cannot be the name of a preset's file. Try {made_safe(name)!r}."
        raise LoadstoneError(message, "invalid_request")
    return name


def made_safe(name: str, kind: str = "Preset") -> str:
    spaced = re.sub(r'[/\\<>:"|?*\x00-\x1f\ud800-\udfff]', " ", name)
    name = " ".join(spaced.split())[:LONGEST].strip(". ")
    try:
        return inside(Path(), name).name
    except LoadstoneError:  # nothing is left, or it is one of Windows' devices
        return made_safe(f"{kind} {name}")
