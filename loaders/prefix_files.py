"""The folder of chats' saved caches. Workers write it, and the app deletes from it too.

A chat has one file for each way of loading a model. Its time is that of its last use.
Standard library only.
"""

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def stem_of(owner: str) -> str:
    """An imported chat's id is a stranger's text, so it is no part of a name."""
    return hashlib.sha256(ascii(owner).encode()).hexdigest()[:24]


def files_of(folder: Path, owner: str | None = None) -> list[Path]:
    """A chat's, or everyone's, with those that are half written."""
    pattern = f"{'*' if owner is None else stem_of(owner)}-*.cache*"
    with suppress(OSError):
        return list(folder.glob(pattern))
    return []


def measure(folder: Path) -> dict[Path, os.stat_result]:
    found = {}
    for path in files_of(folder):
        with suppress(OSError):  # another process has just deleted it
            found[path] = path.stat()
    return found


def delete(paths: Iterable[Path]) -> None:
    for path in paths:
        with suppress(OSError):  # on Windows a worker may have it open, and will delete it itself
            path.unlink()


def shrink(folder: Path, budget: int) -> None:
    """The ones used longest ago go."""
    for path, stat in sorted(measure(folder).items(), key=lambda pair: -pair[1].st_mtime_ns):
        if (budget := budget - stat.st_size) < 0:
            delete([path])
