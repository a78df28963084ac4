"""The zips that backups and ChatGPT's exports come in, and how large they may be."""

import zipfile
from typing import IO

from modules.characters.values import bad_file
from modules.files import unzipped

SIGNATURE = b"PK\3\4"
LARGEST_MEMBER = 2 * 2**30
LARGEST_TOTAL = 64 * 2**30
MOST_MEMBERS = 1_000_000


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise bad_file("The zip is damaged, or cut short. Copy it again.") from error


def check_size(archive: zipfile.ZipFile) -> None:
    members = archive.infolist()
    if len(members) > MOST_MEMBERS or sum(each.file_size for each in members) > LARGEST_TOTAL:
        raise bad_file(f"It is too large: over {LARGEST_TOTAL >> 30} GiB, or a million files.")


def check_whole(archive: zipfile.ZipFile) -> None:
    check_size(archive)
    for member in archive.infolist():
        for _ in unzipped(archive, member, LARGEST_MEMBER):
            pass


def unpacked(archive: zipfile.ZipFile, name: str) -> bytes:
    return b"".join(unzipped(archive, archive.getinfo(name), LARGEST_MEMBER))
