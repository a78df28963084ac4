"""Reads a zip that may be damaged, or may unpack to far more than it seems to hold."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from modules.characters.values import bad_file

SIGNATURE = b"PK\3\4"
LARGEST_MEMBER = 2 * 2**30
LARGEST_TOTAL = 64 * 2**30
MOST_MEMBERS = 1_000_000


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise bad_file("The zip is damaged, or cut short. Copy it again.") from error


@contextmanager
def zipped_again(folder: Path) -> Iterator[zipfile.ZipFile]:
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for path in sorted([*folder.glob("*"), *folder.glob("*/*")]):
                if path.is_file() and path.name != ".DS_Store":
                    archive.write(path, path.relative_to(folder))
        yield open_zip(file)


def check_whole(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    if len(members) > MOST_MEMBERS or sum(each.file_size for each in members) > LARGEST_TOTAL:
        raise bad_file(f"It is too large: over {LARGEST_TOTAL >> 30} GiB, or a million files.")
    for member in members:
        for _ in _pieces(archive, member):
            pass


def unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    return b"".join(_pieces(archive, archive.getinfo(name)))


def _pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    name = repr(member.filename[:100])
    if member.file_size > LARGEST_MEMBER:
        raise bad_file(f"It is too large: {name} unpacks to over {LARGEST_MEMBER >> 30} GiB.")
    # zipfile bounds what it unpacks at once for these two only.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise bad_file(f"Its {name} is packed in an unusual way. Zip it with Deflate.")
    try:
        with archive.open(member) as file:
            yield from iter(lambda: file.read(2**20), b"")
    except Exception as error:  # zipfile and zlib raise many kinds
        raise bad_file(f"Its {name} is damaged, or has a password.") from error
