"""Writes saved chats' caches to disk and checks them for reading, each on a thread of its own.

A file is a header, the tokens and the engine's bytes. No byte reaches an engine before the whole
has been checked. A disk that fails only loses the cache.
"""

import hashlib
import mmap
import os
import shutil
import struct
import sys
import tempfile
import zlib
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from loaders import prefix_files
from loaders.protocol import KeepCaches

# Whose it is, how many tokens and bytes follow, and the CRC-32 of those.
_HEADER = struct.Struct("<32sIQI")
_TOKEN = np.dtype("<u4")
LEFT_FREE = 2**30  # bytes, so that a cache never takes the room that the chats need


class PrefixDisk:
    def __init__(self) -> None:
        self.terms = KeepCaches()
        self._writer = ThreadPoolExecutor(1)  # so a deletion comes after a write that is under way
        self._reader = ThreadPoolExecutor(1)
        self._fetches: dict[str, tuple[list[int], Future[memoryview | None]]] = {}  # at most one

    def tokens(self, owner: str) -> list[int]:
        """What its file claims to hold, which only `fetch` can confirm."""
        with suppress(OSError, ValueError), self._path(owner).open("rb") as file:
            return self._read_head(file, owner)[0].tolist()  # type: ignore[no-any-return]
        return []

    def fetch(self, owner: str, tokens: list[int]) -> Future[memoryview | None]:
        """The engine's bytes for those tokens. Asked again before `let_go`, it reads no more."""
        if owner not in self._fetches or self._fetches[owner][0] != tokens:
            self.let_go()
            self._fetches[owner] = tokens, self._reader.submit(self._read, owner, tokens)
        return self._fetches[owner][1]

    def let_go(self) -> None:
        """Of the file that was fetched. Windows neither replaces nor deletes one that is mapped."""
        while self._fetches:
            self._fetches.popitem()[1][1].cancel()

    def write(self, owner: str, tokens: Sequence[int], data: memoryview) -> None:
        self.let_go()
        self._writer.submit(self._write, owner, np.array(tokens, dtype=_TOKEN).data, data)

    def delete(self, owner: str) -> None:
        self.let_go()
        folder = Path(self.terms.folder)
        self._writer.submit(lambda: prefix_files.delete(prefix_files.files_of(folder, owner)))

    def wait(self) -> None:
        """Until all that was asked for is done."""
        self._writer.submit(lambda: None).result()

    def _read(self, owner: str, tokens: list[int]) -> memoryview | None:
        """Mapped, so that it is copied only once, and takes no RAM that others could want."""
        path = self._path(owner)
        with suppress(OSError, ValueError), path.open("rb") as file:
            held, size, checksum = self._read_head(file, owner)
            if held.tolist() != tokens:
                return None  # it has just been written again
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[-size:]
            if _checksum(held.data, data) != checksum:
                del data
                raise self._discard(file)
            with suppress(OSError):
                os.utime(path)
            return data
        return None

    def _write(self, owner: str, tokens: memoryview, data: memoryview) -> None:
        path, size = self._path(owner), _HEADER.size + tokens.nbytes + data.nbytes
        if size > self.terms.disk_bytes:
            return
        header = _HEADER.pack(self._seal(owner), len(tokens), data.nbytes, _checksum(tokens, data))
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            prefix_files.delete(path.parent.glob(f"{path.name}.*"))  # a killed worker's
            if shutil.disk_usage(path.parent).free >= size + LEFT_FREE:
                _write_whole(path, header, tokens, data)
        except OSError as error:
            print(f"A chat's cache was not written: {error}", file=sys.stderr)
        prefix_files.shrink(path.parent, self.terms.disk_bytes)

    def _read_head(self, file: BinaryIO, owner: str) -> tuple[NDArray[np.uint32], int, int]:
        """The tokens, and the size and checksum that the rest should have."""
        header = file.read(_HEADER.size).ljust(_HEADER.size)
        seal, count, size, checksum = _HEADER.unpack(header)
        whole = _HEADER.size + count * _TOKEN.itemsize + size
        if seal != self._seal(owner) or os.fstat(file.fileno()).st_size != whole:
            raise self._discard(file)
        return np.frombuffer(file.read(count * _TOKEN.itemsize), dtype=_TOKEN), size, checksum

    def _discard(self, file: BinaryIO) -> ValueError:
        file.close()  # or Windows would not delete it
        prefix_files.delete([Path(file.name)])
        return ValueError(f"{file.name} is damaged, or not ours.")

    def _path(self, owner: str) -> Path:
        return Path(self.terms.folder, f"{prefix_files.stem_of(owner)}-{self.terms.key}.cache")

    def _seal(self, owner: str) -> bytes:
        return hashlib.sha256(ascii((self.terms.key, owner)).encode()).digest()


def _checksum(tokens: memoryview, data: memoryview) -> int:
    return zlib.crc32(data, zlib.crc32(tokens))


def _write_whole(path: Path, *parts: bytes | memoryview) -> None:
    """Only its user can read it. It is not synced: the checksum finds what a power cut spoils."""
    descriptor, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.writelines(parts)
        os.replace(partial, path)
    finally:
        prefix_files.delete([Path(partial)])
