"""Reads the `cache_types` of an extension.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.memory import Packing
from loaders.settings import Setting

_BYTES = Setting(float, "", 0.01, 8)
_BLOCK = Setting(int, "", 1, 4096)


def read_cache_types(entries: Mapping[str, Any], folder: Path) -> dict[str, Packing]:
    if "f16" in entries:
        raise LoadstoneError("The cache type f16 is Loadstone's own. Choose another name.")
    types = {name: _packing(name, entry) for name, entry in entries.items()}
    if types and not (folder / "worker.py").is_file():
        raise LoadstoneError("Its cache_types need a worker.py with the hook cache_codec.")
    return types


def _packing(name: str, entry: Any) -> Packing:
    if not isinstance(entry, dict) or "bytes" not in entry or entry.keys() - {"bytes", "block"}:
        raise LoadstoneError(
            f"The cache type {name} must have `bytes` for each number, and may have `block`."
        )
    block = entry.get("block")
    return Packing(
        _BYTES.parse(f"{name}'s bytes", entry["bytes"]),
        1 if block is None else _BLOCK.parse(f"{name}'s block", block),
    )
