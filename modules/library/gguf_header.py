"""Reads a GGUF file's header, and checks that the file is as long as the header says.

The gguf package takes seconds over a vocabulary, which this skips.
"""

import math
import mmap
import struct
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import check_size, damaged

OLD_GGML_MAGICS = (b"lmgg", b"fmgg", b"tjgg", b"algg")
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
# A tensor type's id -> (values in a block, bytes in a block)
BLOCKS = {
    0: (1, 4), 1: (1, 2), 2: (32, 18), 3: (32, 20), 6: (32, 22), 7: (32, 24), 8: (32, 34),
    10: (256, 84), 11: (256, 110), 12: (256, 144), 13: (256, 176), 14: (256, 210),
    16: (256, 66), 17: (256, 74), 18: (256, 98), 19: (256, 50), 20: (32, 18), 21: (256, 110),
    22: (256, 82), 23: (256, 136), 29: (256, 56), 30: (1, 2), 34: (256, 54), 35: (256, 66),
    39: (32, 17),
}  # fmt: skip


def read_gguf_header(path: Path) -> dict[str, Any]:
    """The metadata, with None in place of each array."""
    with path.open("rb") as file:
        magic = file.read(4)
        if magic in OLD_GGML_MAGICS:
            message = f"{path} is in the old GGML format. Download a GGUF version of the model."
            raise LoadstoneError(message, "model_unsupported")
        if magic != b"GGUF":
            raise damaged(path, "is not a GGUF file")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                metadata, needed = _Reader(data).read_header()
            except (struct.error, KeyError, OverflowError, TypeError, ZeroDivisionError) as error:
                raise damaged(path, "is truncated or damaged inside its header") from error
    check_size(path, needed)
    return metadata


class _Reader:
    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._at = 4

    def read_header(self) -> tuple[dict[str, Any], int]:
        """The metadata, and the size that the file must have."""
        _version, tensor_count, key_count = self._unpack("IQQ")
        metadata = {self._string(): self._value() for _ in range(key_count)}
        end = 0
        for _ in range(tensor_count):
            self._string()
            dimensions = self._unpack(f"{min(self._unpack('I')[0], 4)}Q")
            kind, offset = self._unpack("IQ")
            values, size = BLOCKS.get(kind, (1, 0))  # a newer type is the loader's to judge
            end = max(end, offset + math.prod(dimensions) // values * size)
        alignment = metadata.get("general.alignment", 32)
        return metadata, self._at + (-self._at % alignment + end if tensor_count else 0)

    def _unpack(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f"<{layout}", self._data, self._at)
        self._at += struct.calcsize(f"<{layout}")
        return values

    def _string(self) -> str:
        (length,) = self._unpack("Q")
        return str(self._unpack(f"{length}s")[0].decode(errors="replace"))

    def _value(self) -> Any:
        (kind,) = self._unpack("I")
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._unpack(_NUMBERS[kind])[0]
        kind, count = self._unpack("IQ")
        if kind == _STRING:
            length_at, data, at = struct.Struct("<Q").unpack_from, self._data, self._at
            for _ in range(count):
                at += 8 + length_at(data, at)[0]
            self._at = at
        else:
            self._at += count * struct.calcsize(f"<{_NUMBERS[kind]}")
        return None
