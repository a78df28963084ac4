"""Which commit of which repository a model is. One whose files have changed since is none.

A download leaves a note beside the model. In the Hugging Face cache, the path tells.
"""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from modules.files import write_whole

_SNAPSHOT = re.compile(r".*/models--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})(?:/(.+))?")
_SOURCE = {"repo": str, "commit": str, "path": str}
_NOTE = {"source": _SOURCE, "files": {"*": {"sha256": str, "stamp": list}}}
_BLOB_ID_LENGTH = 40  # a large file's blob goes by its SHA-256 instead


@dataclass(frozen=True)
class Source:
    repo: str
    commit: str = ""  # some mirrors give none
    path: str = ""  # within the repository: the model's folder, or its GGUF file


def note_for(model: Path) -> Path:
    return model / ".source.json" if model.is_dir() else model.with_name(f".{model.name}.source")


def write_note(model: Path, source: Source, hashes: Mapping[Path, str]) -> None:
    note = note_for(model)
    files = {
        file.relative_to(note.parent).as_posix(): {"sha256": sha256, "stamp": _stamp(file)}
        for file, sha256 in hashes.items()
    }
    write_whole(note, json.dumps({"source": asdict(source), "files": files}, indent=1).encode())


def noted_hashes(model: Path, *, even_if_touched: bool = False) -> dict[Path, str]:
    """Of the files that are as they were downloaded."""
    return {
        file: sha256
        for file, (sha256, stamp) in _read_note(model)[1].items()
        if even_if_touched or stamp == _stamp(file)
    }


def source_of(model: Path, files: Collection[Path], *, is_proved: bool = False) -> Source | None:
    """`files` are those that decide its answers. `is_proved`: they have the noted hashes."""
    source, noted = _read_note(model)
    if not source:
        return _in_hub_cache(model, files)
    whole = {file for file in noted if file.exists()} if is_proved else set(noted_hashes(model))
    return source if whole == noted.keys() and whole.issuperset(files) else None


def _read_note(model: Path) -> tuple[Source | None, dict[Path, tuple[str, Any]]]:
    with suppress(OSError, LoadstoneError):
        note = read_json(path := note_for(model), _NOTE)
        if note and all(map(_is_inside, note["files"])):
            noted = note["files"].items()
            files = {path.parent / name: (f["sha256"], f["stamp"]) for name, f in noted}
            return Source(*(note["source"][name] for name in _SOURCE)), files
    return None, {}


def _is_inside(name: str) -> bool:
    path = PureWindowsPath(name)  # which has the most ways out
    return name.isprintable() and len(name) < 256 and not path.anchor and ".." not in path.parts


def _in_hub_cache(model: Path, files: Collection[Path]) -> Source | None:
    if not (found := _SNAPSHOT.fullmatch(model.as_posix())):
        return None
    with suppress(OSError):
        # Where links cannot be made, as often on Windows, the cache holds plain files.
        if not any(map(Path.is_symlink, files)) or all(map(_is_its_blob, files)):
            return Source(f"{found[1]}/{found[2]}", found[3], found[4] or "")
    return None


def _is_its_blob(file: Path) -> bool:
    """An editor replaces the link, or writes through it. Weights are too large to read here."""
    if (blob := file.resolve()).parent.name != "blobs":
        return False
    if len(blob.name) != _BLOB_ID_LENGTH:
        return True
    data = blob.read_bytes()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest() == blob.name


def _stamp(file: Path) -> list[int] | None:
    with suppress(OSError):
        return [(stat := file.stat()).st_size, stat.st_mtime_ns]
    return None
