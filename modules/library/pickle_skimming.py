"""Reads what the planner needs from the start of a torch pickle, as text. It is never unpickled."""

import io
import pickletools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from loaders.model_forms import is_count
from loaders.weight_headers import is_torch_zip, read_torch_zip
from modules.library.formats import MARKERS, Tensors

INDEX_LIMIT = 4 * 2**20
SAMPLE = 20_000  # opcodes, which cover the first few layers
_MARKER = re.compile(rf"\b({'|'.join(MARKERS)})".encode())
_TEXT, _NUMBER = ("BINUNICODE", "SHORT_BINUNICODE"), ("BININT", "BININT1", "BININT2", "BINFLOAT")


def read_index(path: Path) -> bytes:
    """The part of the file that names the tensors."""
    if is_torch_zip(path):
        return read_torch_zip(path, INDEX_LIMIT)[0]
    with path.open("rb") as file:
        return file.read(INDEX_LIMIT // 16)


def tensors_in(index: bytes) -> Tensors:
    """Every name's ending that tells a format, and then the first GPTQ or AWQ layer's shapes."""
    markers: Tensors = {name.decode(): {} for name in _MARKER.findall(index)}
    shapes = dict(_shapes(index))
    first = next((name for name in shapes if name.endswith(".qweight")), None)
    layer = [name for name in shapes if first and name.startswith(first.removesuffix("qweight"))]
    return markers | {name: {"shape": shapes[name]} for name in layer}


def hqq_settings(index: bytes) -> dict[str, Any]:
    """The first layer's, as a `quantization_config`. HQQ's own format has them nowhere else."""
    found: dict[str, float] = {}
    key: Any = None
    for opcode, value in _opcodes(index):
        if key in ("nbits", "group_size") and opcode in _NUMBER:
            found.setdefault(key, value)
        if opcode not in ("BINPUT", "LONG_BINPUT", "MEMOIZE"):
            key = value
    return {"quant_method": "hqq", "quant_config": {"weight_quant_params": found}} if found else {}


def _shapes(index: bytes) -> Iterator[tuple[str, list[int]]]:
    """A tensor is its name, its storage, its offset there, and then a tuple of its sizes."""
    name = ""
    numbers: list[int] | None = None
    for opcode, value in _opcodes(index):
        if opcode in _TEXT and "." in value and value.isprintable():
            name = value
        elif opcode == "BINPERSID":
            numbers = []
        elif numbers is not None and opcode in _NUMBER and is_count(value):
            numbers.append(value)
        elif numbers is not None and "TUPLE" in opcode:
            yield name, numbers[1:]
            numbers = None


def _opcodes(index: bytes) -> Iterator[tuple[str, Any]]:
    """The old format is several pickles in a row, and any index may be cut short."""
    stream, count = io.BytesIO(index), 0
    with suppress(ValueError):
        while True:
            for opcode, value, _ in pickletools.genops(stream):
                if (count := count + 1) > SAMPLE:
                    return
                yield opcode.name, value
