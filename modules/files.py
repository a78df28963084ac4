"""Reads files as people save them, and writes them whole."""

import codecs
import errno
import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loaders.errors import LoadstoneError

ABANDONED_SECONDS = 600

_PARTIAL_START, _PARTIAL_END = ".loadstone-", ".partial"


def read_at_most(path: Path, largest: int) -> bytes:
    """A pipe or a device has no size to check first, so it is read in pieces."""
    data = bytearray()
    try:
        with path.expanduser().open("rb") as file:
            while len(data) <= largest and (piece := file.read(2**20)):
                data += piece
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be read: {error.strerror}.", "bad_file") from error
    if len(data) > largest:
        raise LoadstoneError(f"{path} is larger than {largest >> 20:,} MiB.", "bad_file")
    return bytes(data)


def decode_text(data: bytes) -> str:
    """UTF-8 or UTF-16, with or without a BOM, or else Windows-1252. Lines end in \\n."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        text = data.removeprefix(codecs.BOM_UTF8).decode("cp1252", "replace")
    return text.replace("\r\n", "\n")


def code_digest(folder: Path, *patterns: str) -> str:
    """Of those files' names and text, the same wherever and however they were checked out."""
    files = {file for each in patterns for file in folder.glob(each) if file.is_file()}
    digest = hashlib.sha256()
    for name in sorted(file.relative_to(folder).as_posix() for file in files):
        digest.update(os.fsencode(name) + (folder / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:12]


def unzipped(archive: zipfile.ZipFile, member: zipfile.ZipInfo, largest: int) -> Iterator[bytes]:
    """In pieces. The zip may be damaged, or unpack to far more than it seems to hold."""
    name = repr(member.filename[:100])
    if member.file_size > largest:
        problem = f"It is too large: its {name} unpacks to more than {largest >> 20:,} MiB."
        raise LoadstoneError(problem, "bad_file")
    # zipfile bounds what it unpacks at once for these two only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        problem = f"Its {name} is packed in an unusual way. Zip it with Deflate."
        raise LoadstoneError(problem, "bad_file")
    try:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(2**20), b"")
    except Exception as error:  # zipfile and zlib raise many kinds
        raise LoadstoneError(f"Its {name} is damaged, or has a password.", "bad_file") from error


def write_whole(path: Path, data: bytes) -> None:
    """Whole or not at all, even if the power fails. Only this user may read it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial:
        partial.write_bytes(data)


@contextmanager
def written_whole(path: Path, *, overwrite: bool = True) -> Iterator[Path]:
    """An empty file to fill and close, which then becomes `path`. May raise FileExistsError."""
    descriptor, name = tempfile.mkstemp(_PARTIAL_END, _PARTIAL_START, path.parent)
    os.close(descriptor)
    try:
        yield (partial := Path(name))
        _sync(partial, os.O_RDWR)
        (_replace if overwrite else _add)(partial, path)
        with suppress(OSError):  # Windows cannot open a folder, and some drives cannot sync one
            _sync(path.parent, os.O_RDONLY)
    finally:
        Path(name).unlink(missing_ok=True)


def sweep_partials(folder: Path) -> None:
    """Deletes what a killed `written_whole` left. A recent one may be another process's."""
    for partial in folder.glob(f"{_PARTIAL_START}*{_PARTIAL_END}*"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(partial) if partial.is_dir() else partial.unlink()


def scratch_folder(parent: Path) -> tempfile.TemporaryDirectory[str]:
    """One that `sweep_partials` deletes, should this process be killed."""
    return tempfile.TemporaryDirectory(_PARTIAL_END, _PARTIAL_START, parent)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _replace(partial: Path, path: Path) -> None:
    for _ in range(20 if sys.platform == "win32" else 0):  # it refuses while anyone reads either
        with suppress(PermissionError):
            return os.replace(partial, path)
        time.sleep(0.05)
    return os.replace(partial, path)


def _add(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError:  # it is there already, or the drive has no links, as with FAT
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        os.rename(partial, path)
