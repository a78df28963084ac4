"""Writes a new extension that works as it is."""

import re
from pathlib import Path

from loaders.errors import LoadstoneError

_FILES = Path(__file__).with_name("skeleton_files")


def write_skeleton(folder: Path) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", folder.name):
        rule = "a letter, then letters, digits, - and _"
        raise LoadstoneError(f"{folder.name!r} cannot be the name: use {rule}.", "invalid_request")
    if folder.exists():
        raise LoadstoneError(f"{folder} exists already, and was left as it is.")
    folder.mkdir(parents=True)
    for source in _FILES.glob("*.*"):
        (folder / source.name).write_bytes(source.read_bytes())
