"""Reads what `torch.save` wrote, without torch and without running anything.

The file is a zip of one pickle and the tensors' bytes, uncompressed. The pickle may name only the
few things below, and each is answered by a stand-in that builds plain data.
"""

import collections
import pickle
import struct
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged
from loaders.repack.stored import StoredTensor, refusal

_STORAGES = {
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
_DTYPES = ("float32", "float16", "bfloat16", "int32", "uint8")


class _View(NamedTuple):
    dtype: str
    storage: str
    start: int  # in values
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _WeightsOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, *rest: _View._make((*storage, *rest[:3]))
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch", "Size":
                return tuple
            case "torch", _ if name in _STORAGES or name in _DTYPES:
                return _STORAGES.get(name, name)
        raise refusal(f"a pickle that holds more than weights ({module}.{name})")

    def persistent_load(self, reference: Any) -> tuple[str, str]:
        _, dtype, key, *_ = reference
        return dtype, key


def read_pickle(file: Path) -> list[tuple[str, Any]]:
    """Each tensor or plain value, named by the keys that lead to it, with dots between."""
    with file.open("rb") as stream:
        if stream.read(2) != b"PK":
            raise refusal(f"{file.name}, which is not in the form that torch 1.6 and later save")
    try:
        with zipfile.ZipFile(file) as archive:
            members = {info.filename.partition("/")[2]: info for info in archive.infolist()}
            if "byteorder" in members and archive.read(members["byteorder"]) != b"little":
                raise refusal(f"the byte order of {file.name}")
            with archive.open(members["data.pkl"]) as stream:
                content = _WeightsOnly(stream).load()
        return [
            (name, _locate(file, members, name, value) if isinstance(value, _View) else value)
            for name, value in _flattened(content, "")
        ]
    except (LoadstoneError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise damaged(file, f"is truncated or damaged ({error})") from error


def _flattened(content: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value


def _locate(
    file: Path, members: dict[str, zipfile.ZipInfo], name: str, view: _View
) -> StoredTensor:
    member = members[f"data/{view.storage}"]
    if member.compress_type != zipfile.ZIP_STORED or not _is_in_order(view):
        raise refusal(f"the way that {file.name} stores {name}")
    with file.open("rb") as stream:
        stream.seek(member.header_offset)
        header = struct.Struct("<26xHH")  # it ends in the lengths of the two fields that follow
        data = member.header_offset + header.size + sum(header.unpack(stream.read(header.size)))
    skipped = StoredTensor(file, data, view.dtype, (view.start,)).size
    tensor = StoredTensor(file, data + skipped, view.dtype, tuple(view.shape))
    if skipped < 0 or skipped + tensor.size > member.file_size:
        raise damaged(file, f"has the wrong size for {name}")
    return tensor


def _is_in_order(view: _View) -> bool:
    expected = 1
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
