"""Reads the JSON files of a Hugging Face model folder. Standard library only."""

import json
import re
import struct
from collections.abc import Collection
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError

HEADER_LIMIT = 100_000_000  # bytes; the safetensors library's own
SIDE_FILES = ("quantize_config.json", "quant_config.json", "quantization_config.json")


def damaged(path: Path, cause: str) -> LoadstoneError:
    return LoadstoneError(f"{path} {cause}. Download or copy the model again.", "model_damaged")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    return json_object(path.read_bytes(), path)


def read_model_config(folder: Path) -> dict[str, Any]:
    """A `rope_scaling` that was added by hand replaces `rope_parameters`, but not its theta."""
    config = read_json(folder / "config.json")
    for section in (config, config.get("text_config") or {}):
        saved, added = section.get("rope_parameters") or {}, section.get("rope_scaling")
        if added:
            kept = saved.keys() & {"rope_theta", "partial_rotary_factor"}
            section["rope_scaling"] = {key: saved[key] for key in kept} | added
    return config


def read_chat_template(folder: Path) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8-sig")
    template = read_json(folder / "tokenizer_config.json").get("chat_template")
    template = template or read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        return next((each["template"] for each in template if each["name"] == "default"), None)
    return template if isinstance(template, str) else None


def says_act_order(folder: Path) -> bool:
    """Without groups it means nothing."""
    stated = read_json(folder / "config.json").get("quantization_config") or {}
    settings = read_json(folder / "quantize_config.json") | stated
    has_groups = settings.get("group_size") not in (-1, None)
    return bool(settings.get("desc_act") and has_groups and settings.get("quant_method") != "awq")


def check_group_indices(folder: Path, names: Collection[str]) -> None:
    """Old GPTQ files have no `g_idx` at all. With act-order, a matrix without one is scrambled."""
    wanted = {name.removesuffix("qweight") + "g_idx" for name in names if name.endswith(".qweight")}
    missing = wanted.difference(names)
    if missing and (missing != wanted or says_act_order(folder)):
        raise damaged(folder, f"lacks the tensor {min(missing)}")


def weight_files(folder: Path) -> list[Path]:
    """The folder's safetensors files, or failing that its pickles. Each of them exists."""
    for whole in ("model.safetensors", "pytorch_model.bin"):
        if (folder / whole).is_file():
            return [folder / whole]
        names = set(read_json(folder / f"{whole}.index.json").get("weight_map", {}).values())
        indexed = [folder / Path(name).name for name in sorted(names)]
        # Quantisers name their files as they like, and leave the original's index behind.
        others = sorted(folder.glob("*.safetensors"))
        if files := indexed if not others or any(map(Path.is_file, indexed)) else others:
            return _all_present(files)
    return sorted(folder.glob("*.pt")) or sorted(folder.glob("gptq_model*.bin"))


def _all_present(files: list[Path]) -> list[Path]:
    expected = set(files)
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.\w+)", files[0].name):
        stem, count, suffix = split.groups()
        parts = range(1, int(count) + ("-00000-" not in files[0].name))  # some count from 0
        expected |= {files[0].with_name(f"{stem}-{n:05}-of-{count}{suffix}") for n in parts}
    for file in sorted(expected):
        if not file.is_file():
            raise damaged(file, "is missing")
    return files


def read_tensor_table(path: Path) -> tuple[dict[str, Any], int]:
    """A safetensors file's tensors by name, and where its data starts. Checks that all is there."""
    size = path.stat().st_size
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8).ljust(8, b"\xff"))
        if length > min(HEADER_LIMIT, size - 8):
            raise damaged(path, "is truncated, or is not a safetensors file")
        table = json_object(file.read(length), path)
    table.pop("__metadata__", None)
    try:
        needed = 8 + length + max(entry["data_offsets"][1] for entry in table.values())
    except (LookupError, TypeError, ValueError) as error:
        raise damaged(path, "has a damaged header") from error
    check_size(path, needed)
    return table, 8 + length


def check_size(path: Path, needed: int) -> None:
    if (size := path.stat().st_size) < needed:
        raise damaged(path, f"is truncated: it has {size:,} of {needed:,} bytes")


def json_object(data: bytes, path: Path) -> dict[str, Any]:
    try:
        value = json.loads(data)  # given bytes, it takes UTF-8 or UTF-16, with or without a BOM
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"is not valid JSON ({error})") from error
    if not isinstance(value, dict):
        raise damaged(path, "does not hold a JSON object")
    return value
