"""Reads the part of a safetensors file, or of torch's zip, that lists its tensors.

Standard library only.
"""

import math
import re
import struct
import zipfile
from pathlib import Path
from typing import Any

from loaders.model_folder import damaged, json_object
from loaders.model_forms import is_count

HEADER_LIMIT = 100_000_000  # bytes; the safetensors library's own
RANK_LIMIT = 32
_TOO_LARGE = f"has a list of tensors that is larger than {HEADER_LIMIT:,} bytes"
_BITS = re.compile(r"[A-Z]+(\d{1,3})")  # as in BF16 and F8_E4M3


def read_tensor_table(path: Path) -> tuple[dict[str, Any], int]:
    """A safetensors file's tensors by name, and where its data starts. Checks that all is there."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        if length > path.stat().st_size - 8:
            raise damaged(path, "is truncated, or is not a safetensors file")
        if length > HEADER_LIMIT:
            raise damaged(path, _TOO_LARGE)
        table = tensor_table(file.read(length), path)
    check_size(path, 8 + length + max(entry["data_offsets"][1] for entry in table.values()))
    return table, 8 + length


def tensor_table(header: bytes, path: Path) -> dict[str, Any]:
    """Each entry has a `dtype`, a `shape`, and `data_offsets` that agree with them."""
    table = json_object(header, path)
    table.pop("__metadata__", None)
    if not table:
        raise damaged(path, "holds no tensors")
    for name, entry in table.items():
        if not _is_sound(entry):
            raise damaged(path, f"has the wrong size for {name}")
    return table


def _is_sound(entry: Any) -> bool:
    try:
        shape, (start, end) = entry["shape"], entry["data_offsets"]
        bits = _BITS.match(entry["dtype"])
    except (LookupError, TypeError, ValueError):
        return False
    if type(shape) is not list or len(shape) > RANK_LIMIT:
        return False
    are_counts = all(map(is_count, (start, end, *shape)))
    return are_counts and math.prod(shape) * (int(bits[1]) if bits else 8) == 8 * (end - start)


def check_size(path: Path, needed: int) -> None:
    if (size := path.stat().st_size) < needed:
        raise damaged(path, f"is truncated: it has {size:,} of {needed:,} bytes")


def is_torch_zip(path: Path) -> bool:
    """Before version 1.6, torch saved bare pickles."""
    with path.open("rb") as file:
        return b"PK".startswith(file.read(2))


def read_torch_zip(
    path: Path, most: int = HEADER_LIMIT
) -> tuple[bytes, dict[str, zipfile.ZipInfo]]:
    """The start of its pickle, as bytes, and its members by their names in torch."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
            member = members["data.pkl"]
            # zipfile bounds what it unpacks at once for these two only.
            is_bounded = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if is_bounded and member.file_size <= HEADER_LIMIT:
                return archive.open(member).read(most), members
        except Exception as error:  # zipfile and zlib raise many kinds
            raise damaged(path, "is truncated or damaged") from error
    raise damaged(path, _TOO_LARGE if is_bounded else "is packed in a way that torch never uses")
