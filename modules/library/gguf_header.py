"""Reads a GGUF file's header, and checks that the file is as long as the header says.

The gguf package takes seconds over a vocabulary, which this skips.
"""

import math
import mmap
import operator
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged
from loaders.weight_headers import HEADER_LIMIT, check_size

MAGIC = b"GGUF"
OLD_GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")
KEY_LIMIT = 2**12
TENSOR_LIMIT = 2**16
STRING_LIMIT = 2**22  # in one list
LONGEST_KEPT_ARRAY = 1000  # enough for a value per layer
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_LENGTH = struct.Struct("<Q").unpack_from
_TENSOR_LAYOUTS = {rank: struct.Struct(f"<4x{rank}QIQ") for rank in range(5)}
_DAMAGE = (struct.error, LookupError, OverflowError, TypeError, ZeroDivisionError)
# A tensor type's id -> (values in a block, bytes in a block)
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66),
    39: (32, 17),
}  # fmt: skip

# Walking a vocabulary is most of the time that a header takes, and a family of models shares one.
# A list's count and the hash of its start -> its length in bytes, and how it ends.
_walked: dict[tuple[int, int], list[tuple[int, bytes]]] = {}


class _PastLimitError(OverflowError):
    """Holds what there is too much of."""


@dataclass
class GgufHeader:
    metadata: dict[str, Any] = field(default_factory=dict)  # a long array is given as its count
    tensor_sizes: dict[str, int] = field(default_factory=dict)


def read_gguf_header(path: Path) -> GgufHeader:
    with path.open("rb") as file:
        magic, version = file.read(4), file.read(4)
        if magic in OLD_GGML_MAGICS or (magic, version) == (MAGIC, b"\1\0\0\0"):
            old = "GGUF's first version" if magic == MAGIC else "the old GGML format"
            message = f"{path} is in {old}. Download a recent GGUF version of the model."
            raise LoadstoneError(message, "model_unsupported")
        if magic != MAGIC:
            raise damaged(path, "is not a GGUF file")
        with _start_of(file) as data:
            reader = _Reader(data)
            try:
                needed = reader.read_tensors(reader.read_metadata())
            except _PastLimitError as error:
                raise damaged(path, f"is damaged: its header lists more than {error}") from error
            except _DAMAGE as error:
                cause = "is truncated or damaged inside its header"
                if len(data) == HEADER_LIMIT:
                    cause += f", or that is larger than {HEADER_LIMIT:,} bytes"
                raise damaged(path, cause) from error
    check_size(path, needed)
    return reader.header


def read_gguf_start(data: bytes) -> GgufHeader:
    """As much metadata as the first bytes of a file hold. The model's shape comes first."""
    reader = _Reader(data)
    with suppress(*_DAMAGE):
        reader.read_metadata()
    return reader.header


def read_gguf_tokens(path: Path, most: int) -> list[str]:
    """The first tokens of the vocabulary, as they are stored. Empty if they cannot be read."""
    with (
        suppress(ValueError, *_DAMAGE),
        path.open("rb") as file,
        _start_of(file) as data,
    ):
        return _Reader(data).read_strings("tokenizer.ggml.tokens", most)
    return []


def _start_of(file: BinaryIO) -> mmap.mmap:
    """A damaged count must not send the reader through all of the weights."""
    size = min(os.fstat(file.fileno()).st_size, HEADER_LIMIT)
    return mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ)


class _Reader:
    def __init__(self, data: mmap.mmap | bytes) -> None:
        self.header = GgufHeader()
        self._data = data
        self._at = len(MAGIC)
        self._lists: dict[str, int] = {}  # where each list of strings starts

    def read_metadata(self) -> int:
        """Returns how many tensors follow."""
        _version, tensor_count, key_count = self._unpack("IQQ")
        if key_count > KEY_LIMIT or tensor_count > TENSOR_LIMIT:
            raise _PastLimitError(f"{KEY_LIMIT:,} keys or {TENSOR_LIMIT:,} tensors")
        for _ in range(key_count):
            key, (kind,) = self._string(), self._unpack("I")
            if kind == _ARRAY:
                self._read_array(key)
            else:
                value = self._string() if kind == _STRING else self._unpack(_NUMBERS[kind])[0]
                self.header.metadata[key] = value
        return int(tensor_count)

    def read_strings(self, key: str, most: int) -> list[str]:
        self.read_metadata()
        self._at = self._lists[key]
        return [self._string() for _ in range(min(most, self.header.metadata[key]))]

    def read_tensors(self, count: int) -> int:
        """Returns the size that the file must have."""
        end = 0
        for _ in range(count):
            name = self._string()
            layout = _TENSOR_LAYOUTS[self._data[self._at]]
            *dimensions, kind, offset = layout.unpack_from(self._data, self._at)
            self._at += layout.size
            values, size = BLOCKS.get(kind, (1, 0))  # a newer type is the loader's to judge
            self.header.tensor_sizes[name] = size = math.prod(dimensions) // values * size
            end = max(end, offset + size)
        alignment = operator.index(self.header.metadata.get("general.alignment", 32))
        return self._at + (-self._at % alignment + end if count else 0)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        start = self._at + 8
        self._at = start + _LENGTH(self._data, self._at)[0]
        if self._at > len(self._data):
            raise IndexError
        return self._data[start : self._at].decode(errors="replace")

    def _read_array(self, key: str) -> None:
        kind, count = self._unpack("IQ")
        self.header.metadata[key] = count
        if kind == _STRING:
            self._lists[key] = self._at
            self._skip_strings(count)
        elif count <= LONGEST_KEPT_ARRAY:
            self.header.metadata[key] = list(self._unpack(f"{count}{_NUMBERS[kind]}"))
        else:
            self._at += count * struct.calcsize(f"<{_NUMBERS[kind]}")

    def _skip_strings(self, count: int) -> None:
        data, start = self._data, self._at
        if count > STRING_LIMIT:
            raise _PastLimitError(f"{STRING_LIMIT:,} tokens")
        known: list[tuple[int, bytes]] = []
        if count > LONGEST_KEPT_ARRAY:
            known = _walked.setdefault((count, zlib.crc32(data[start : start + 4096])), [])
        for length, ending in known:
            if data[start + length - len(ending) : start + length] == ending:
                self._at = start + length
                return
        at = start
        for _ in range(count):
            at += 8 + _LENGTH(data, at)[0]
        self._at = at
        if at < len(data):
            known.append((at - start, data[max(start, at - 1024) : at]))
