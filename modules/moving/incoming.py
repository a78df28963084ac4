"""A file to import, which is on disk or came from the page."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import IO

from loaders.errors import LoadstoneError
from modules.characters.values import bad_file
from modules.moving import zips

LARGEST_BYTES = 256 * 2**20
LARGEST_OTHER_BYTES = 16 * 2**20  # an extension may read any format, but a film is none
PICTURES = (".png", ".jpg", ".jpeg", ".webp")
DOCUMENTS = (".yaml", ".yml", ".json")


@dataclass(frozen=True)
class File:
    path: PurePath
    uploaded: bytes | None = field(default=None, repr=False)

    def open(self) -> IO[bytes]:
        if self.uploaded is not None:
            return io.BytesIO(self.uploaded)
        if not os.path.isfile(self.path):
            raise LoadstoneError("There is no such file or folder.")
        return open(self.path, "rb")

    def read(self) -> bytes:
        suffix = self.path.suffix.lower()
        is_usual = suffix in (*PICTURES, *DOCUMENTS, ".charx")
        limit = LARGEST_BYTES if is_usual else LARGEST_OTHER_BYTES
        limit = zips.LARGEST_MEMBER if suffix in (".json", ".jsonl") else limit
        with self.open() as file:
            if file.seek(0, os.SEEK_END) > limit:
                raise bad_file(f"It is too large: such a file may have {limit >> 20:,} MiB.")
            file.seek(0)
            return file.read()

    @property
    def changed_at(self) -> float:
        return 0 if self.uploaded is not None else os.path.getmtime(self.path)


def picture_beside(file: File, pictures: dict[PurePath, File]) -> File | None:
    if file.path.suffix.lower() not in DOCUMENTS:
        return None
    if file.uploaded is not None:
        return pictures.get(file.path.with_suffix(""))
    candidates = (file.path.with_suffix(s) for suffix in PICTURES for s in (suffix, suffix.upper()))
    return next((File(each) for each in candidates if is_plain_file(each)), None)


@contextmanager
def zipped_again(folder: Path) -> Iterator[zipfile.ZipFile]:
    paths = [*folder.glob("*"), *(p for p in folder.glob("*/*") if not is_link(p.parent))]
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for path in sorted(paths):
                if is_plain_file(path) and path.name != ".DS_Store":
                    archive.write(path, path.relative_to(folder))
        yield zips.open_zip(file)


def is_link(path: PurePath) -> bool:
    """Windows' junctions count too."""
    return Path(os.path.realpath(path)) != Path(os.path.realpath(path.parent), path.name)


def is_plain_file(path: PurePath) -> bool:
    return os.path.isfile(path) and not is_link(path)
