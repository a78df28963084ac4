"""Reads what pip and the compilers print: how far they are, and why they failed."""

import re
from collections.abc import Sequence
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Progress

FETCHING_SHARE = 0.6  # of an install's bar; pip says nothing while it unpacks
_SIGNALS = (1, 2, 9, 15)
_STOPPED = (*(-n for n in _SIGNALS), *(128 + n for n in _SIGNALS), 0xC000013A)  # Windows' Ctrl+C
_COMPILED = re.compile(r"\s*\[(\d{1,9})/([1-9]\d{0,8})\]")
_FETCHED = re.compile(r"(?:Collecting|Processing|Ignoring|Requirement already satisfied:) ")
_DOWNLOAD = re.compile(r"\s*Downloading (?:\S*/)?([\w.]{1,80})\S* \((.{1,20})\)")
_CAUSE = re.compile(r"(?i:\berror\b:)|Error: ")
_FULL = re.compile(r"No space left on|not enough space on|quota exceeded|\[Errno 28\]")
_KNOWN_CAUSES = {
    r"ensurepip is not": "this Python cannot make environments, so install its venv package, as "
    "with `sudo apt install python3-venv`",
    r"Windows Long Path|No such file or directory: '[A-Za-z]:\\[^']{250}": "a path is longer than "
    "Windows allows, so turn on its LongPathsEnabled setting",
}


def is_fetch(line: str) -> bool:
    return bool(_FETCHED.match(line))


def is_about_room(line: str) -> bool:
    return bool(_FULL.search(line))


def advanced(progress: Progress, line: str, fetched: float | None) -> Progress:
    """`fetched` is the share of the packages that pip has come to, if their number is known."""
    stage, share = progress.stage, fetched and min(fetched, 1) * FETCHING_SHARE
    if compiled := _COMPILED.match(line):
        return Progress(stage, min(int(compiled[1]) / int(compiled[2]), 1))
    if download := _DOWNLOAD.match(line):
        return Progress(stage, share, f"fetching {download[1]}, {download[2]}")
    if is_fetch(line):
        return Progress(stage, share, "fetching")
    if line.startswith("Installing collected"):
        return Progress(stage, share, "unpacking")
    return progress


def failure(stage: str, status: int, lines: Sequence[str], log: Path) -> LoadstoneError:
    """Being stopped, or out of room, says nothing about whether the step can work."""
    if any(map(is_about_room, lines)):
        return disk_is_full(stage, log.parent)
    cause = next(filter(_CAUSE.search, lines), f"exit status {status}").strip()[:300].rstrip(".")
    if "from versions: none" in cause and any("Retrying (" in line for line in lines):
        cause = "the package index cannot be reached, so check the network"
    ending = "".join(lines[-30:])
    cause = next((said for sign, said in _KNOWN_CAUSES.items() if re.search(sign, ending)), cause)
    if status in _STOPPED or "Operation cancelled by user" in ending:
        message = f"{stage} was stopped from outside, perhaps for lack of memory. Try again."
        return LoadstoneError(message, "install_interrupted")
    return LoadstoneError(f"{stage} failed: {cause} (the log is {log}).", "install_failed")


def disk_is_full(stage: str, folder: Path) -> LoadstoneError:
    return LoadstoneError(
        f"{stage} stopped, since the disk is full. Make room for {folder} and in the temporary "
        "folder, and try again. It resumes where it stopped.",
        "install_interrupted",
    )
