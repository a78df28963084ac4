"""Reads what `torch.save` wrote, without torch and without running anything.

The file is a zip of one pickle and the tensors' bytes, uncompressed. The pickle may name only the
few things below, and each is answered by a stand-in that builds plain data.
"""

import collections
import io
import pickle
import pickletools
import struct
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged
from loaders.model_forms import is_count
from loaders.repack.stored import StoredTensor, refusal
from loaders.weight_headers import is_torch_zip, read_torch_zip

VALUE_LIMIT = 2**20
NAME_LIMIT = 200  # characters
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
    if not is_torch_zip(file):
        raise refusal(f"{file.name}, which is not in the form that torch 1.6 and later save")
    data, members = read_torch_zip(file)
    try:
        if "byteorder" in members and zlib.crc32(b"little") != members["byteorder"].CRC:
            raise refusal(f"the byte order of {file.name}")
        _check_lengths(data)
        return [
            (name, _locate(file, members, name, value) if isinstance(value, _View) else value)
            for name, value in _flattened(_WeightsOnly(io.BytesIO(data)).load())
        ]
    except (LoadstoneError, MemoryError):
        raise
    except Exception as error:  # a damaged pickle can fail in any way
        raise damaged(file, f"is truncated or damaged ({error})") from error


def _check_lengths(data: bytes) -> None:
    """The unpickler sets memory aside for any length or place that is stated. This does not."""
    for opcode, value, _ in pickletools.genops(data):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and (value or 0) > len(data):
            raise ValueError("it states a length that it lacks")


def _flattened(content: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """A dict may hold itself, or be held many times over."""
    waiting, count = collections.deque([("", content)]), 0
    while waiting:
        prefix, values = waiting.popleft()
        if (count := count + len(values)) > VALUE_LIMIT or len(prefix) > NAME_LIMIT:
            raise refusal(
                f"a pickle of more than {VALUE_LIMIT:,} values, "
                f"or with names of more than {NAME_LIMIT} characters"
            )
        for key, value in values.items():
            if isinstance(value, dict):
                waiting.append((f"{prefix}{key}.", value))
            elif value is not None:
                yield f"{prefix}{key}", value


def _locate(
    file: Path, members: dict[str, zipfile.ZipInfo], name: str, view: _View
) -> StoredTensor:
    if not all(map(is_count, (view.start, *view.shape))):
        raise damaged(file, f"has the wrong size for {name}")
    member = members[f"data/{view.storage}"]
    if member.compress_type != zipfile.ZIP_STORED or not _is_in_order(view):
        raise refusal(f"the way that {file.name} stores {name}")
    with file.open("rb") as stream:
        stream.seek(member.header_offset)
        header = struct.Struct("<26xHH")  # it ends in the lengths of the two fields that follow
        data = member.header_offset + header.size + sum(header.unpack(stream.read(header.size)))
    skipped = StoredTensor(file, data, view.dtype, (view.start,)).size
    tensor = StoredTensor(file, data + skipped, view.dtype, tuple(view.shape))
    if skipped + tensor.size > member.file_size:
        raise damaged(file, f"has the wrong size for {name}")
    return tensor


def _is_in_order(view: _View) -> bool:
    expected = 1
    for size, stride in zip(view.shape[::-1], view.strides[::-1], strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True
