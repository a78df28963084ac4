"""Reads a Hugging Face model folder's text files, however they were saved, and finds its weights.

Standard library only.
"""

import json
import os
import re
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import LAYER_LIMIT
from loaders.model_forms import BY_NAME, Form, misfit

FILE_LIMIT = 256 * 2**20  # bytes; a large tokenizer or index has a seventh of that
DEPTH_LIMIT = 64
PART_LIMIT = 100_000  # experts or labels
SIDE_FILES = ("quantize_config.json", "quant_config.json", "quantization_config.json")
_HALF_A_CHARACTER = re.compile(r"\\u[dD][89a-fA-F]")
# Transformers takes such a key's value for a kernel on the hub, which it would fetch and run.
_CHOOSES_CODE = re.compile(r"_?(attn|experts)_implementation\w*")
# Libraries make an object for each of these before they have seen a weight.
_COUNT_LIMITS = {
    re.compile(r"(n|num)_(\w+_)?(layers?|blocks)|first_k_dense_replace|depth"): LAYER_LIMIT,
    re.compile(r"(n|num)_(\w+_)?(experts|labels)"): PART_LIMIT,
}


def damaged(path: Path, cause: str) -> LoadstoneError:
    message = f"{path} {cause[:400]}. Download or copy the model again."
    return LoadstoneError(message, "model_damaged")


def read_description(path: Path) -> bytes | None:
    """A file that is not weights, or None if there is no such file."""
    if not path.is_file():
        return None
    if path.stat().st_size > FILE_LIMIT:
        raise damaged(path, f"is larger than {FILE_LIMIT >> 20} MiB")
    return path.read_bytes()


def read_json(path: Path, form: Form = None) -> dict[str, Any]:
    """The object in a file, or an empty one if there is no such file."""
    return {} if (data := read_description(path)) is None else json_object(data, path, form)


def json_object(data: bytes, path: Path, form: Form = None) -> dict[str, Any]:
    """Given no `form`, the file's name tells it."""
    if not isinstance(value := json_value(data, path), dict):
        raise miswritten(path, "does not hold a JSON object")
    check_form(value, form or BY_NAME.get(path.name, dict), path)
    return value


def check_form(values: dict[str, Any], form: Form, path: Path) -> None:
    if place := misfit(values, form):
        raise miswritten(path, f"lacks {place[1:200]}, or has the wrong kind of value there")


def json_value(data: bytes, path: Path) -> Any:
    text = decoded(data, path)
    try:
        value = json.loads(text)
        if _HALF_A_CHARACTER.search(text):  # which could not be printed, unless it is in a pair
            json.dumps(value, ensure_ascii=False).encode()
        if not _is_too_deep(value):
            return value
    except ValueError as error:
        raise miswritten(path, f"is not valid JSON ({error})") from error
    except RecursionError:
        pass
    raise miswritten(path, f"is nested more than {DEPTH_LIMIT} deep")


def decoded(data: bytes, path: Path) -> str:
    """UTF-8 or UTF-16, with or without a BOM. Lines end in \\n."""
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise miswritten(path, f"is not UTF-8 at byte {error.start:,}") from error


def _is_too_deep(value: Any) -> bool:
    level = [[value]]
    for _ in range(DEPTH_LIMIT + 1):
        insides = (each.values() if isinstance(each, dict) else each for each in level)
        level = [part for inside in insides for part in inside if type(part) in (dict, list)]
        if not level:
            return False
    return True


def miswritten(path: Path, cause: str) -> LoadstoneError:
    message = f"{path} {cause[:400]}. Correct it, or download or copy the model again."
    return LoadstoneError(message, "model_damaged")


def read_model_config(folder: Path) -> dict[str, Any]:
    """A `rope_scaling` that was added by hand replaces `rope_parameters`, but not its theta."""
    config = _without_choice_of_code(read_json(folder / "config.json"))
    _check_counts(config, folder / "config.json")
    for section in (config, config.get("text_config") or {}):
        saved, added = section.get("rope_parameters") or {}, section.get("rope_scaling")
        if added:
            kept = saved.keys() & {"rope_theta", "partial_rotary_factor"}
            section["rope_scaling"] = {key: saved[key] for key in kept} | added
    return config


def _check_counts(values: dict[str, Any], path: Path) -> None:
    for key, value in values.items():
        if isinstance(value, dict):
            _check_counts(value, path)
        for keys, limit in _COUNT_LIMITS.items():
            if isinstance(value, int | float) and value > limit and keys.fullmatch(key):
                raise miswritten(path, f"sets {key} to more than {limit:,}")


def _without_choice_of_code(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _without_choice_of_code(value) if isinstance(value, dict) else value
        for key, value in values.items()
        if not _CHOOSES_CODE.fullmatch(key)
    }


def read_chat_template(folder: Path) -> str | None:
    if data := read_description(file := folder / "chat_template.jinja"):
        return decoded(data, file)
    template = read_json(folder / "tokenizer_config.json").get("chat_template")
    template = template or read_json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    if isinstance(template, dict):
        template = template.get("default")
    return template if isinstance(template, str) else None


def quantisation_settings(folder: Path) -> dict[str, Any]:
    """From wherever its quantiser put them. config.json has the last word."""
    settings: dict[str, Any] = {}
    for name in SIDE_FILES:
        settings = read_json(folder / name) | settings
    config = read_json(folder / "config.json")
    for section in (config.get("text_config") or {}, config):
        settings |= section.get("quantization_config") or {}
    return settings


def says_act_order(folder: Path) -> bool:
    """Without groups it means nothing."""
    settings = quantisation_settings(folder)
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
        indexed = _indexed(folder / f"{whole}.index.json")
        # Quantisers name their files as they like, and leave the original's index behind.
        others = _named(folder, "*.safetensors")
        if files := indexed if not others or any(map(os.path.isfile, indexed)) else others:
            return _all_present(files)
    return _named(folder, "*.pt") or _named(folder, "gptq_model*.bin")


def _indexed(index: Path) -> list[Path]:
    """Only the last part of a name counts, so that none leads out of the folder."""
    places = read_json(index).get("weight_map") or {}
    names = {PureWindowsPath(place).name for place in set(places.values())}
    if not all(0 < len(name) < 256 and name.isprintable() for name in names):
        raise damaged(index, "names a file that cannot exist")
    return [index.parent / name for name in sorted(names)]


def _named(folder: Path, pattern: str) -> list[Path]:
    """On a drive of another system's, macOS leaves a hidden ._ file beside each."""
    return sorted(file for file in folder.glob(pattern) if file.name[0] != "." and file.is_file())


def _all_present(files: list[Path]) -> list[Path]:
    expected = {file.name for file in files}
    if split := re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.\w+)", files[0].name):
        stem, count, suffix = split.groups()
        parts = range(1, int(count) + ("-00000-" not in files[0].name))  # some count from 0
        expected |= {f"{stem}-{n:05}-of-{count}{suffix}" for n in parts}
    for name in sorted(expected):
        if not os.path.isfile(file := files[0].parent / name):
            raise damaged(file, "is missing")
    return files
