"""Tells what a model is from its headers, and whether all of it is there. No weights are read."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, read_json, read_tensor_table, weight_files
from loaders.registry import ModelFacts
from modules.library.gguf_header import read_gguf_header

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
# For checkpoints whose config does not say that they are quantised.
_FORMAT_BY_TENSOR = {"qweight": "gptq", "q_weight": "exl2", "trellis": "exl3", "scales": "mlx"}
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "context_length")


@dataclass(frozen=True)
class Model:
    name: str
    path: Path  # a folder, or a GGUF file (the first, if it is split)
    facts: ModelFacts
    size: int


def gguf_shards(name: str) -> list[str]:
    """The names of every part of the GGUF that `name` is a part of, in order."""
    if not (split := _SHARD.fullmatch(name)):
        return [name]
    stem, _, count, suffix = split.groups()
    return [f"{stem}-{part:05}-of-{count}{suffix}" for part in range(1, max(int(count), 1) + 1)]


def gguf_stem(name: str) -> str:
    return split[1] if (split := _SHARD.fullmatch(name)) else name[: -len(".gguf")]


def is_chat_gguf(name: str) -> bool:
    """By name alone: a whole GGUF or its first part, and not a vision projector."""
    is_first = name.lower().endswith(".gguf") and gguf_shards(name)[0] == name
    return is_first and "mmproj" not in name.rpartition("/")[2].lower()


def inspect_model(name: str, path: Path) -> Model:
    try:
        return _inspect_folder(name, path) if path.is_dir() else _inspect_gguf(name, path)
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be read: {error}", "model_damaged") from error


def _inspect_gguf(name: str, path: Path) -> Model:
    files = [path.with_name(shard) for shard in gguf_shards(path.name)]
    for file in files:
        if not file.is_file():
            raise damaged(file, "is missing")
    metadata, *_ = map(read_gguf_header, files)
    architecture = str(metadata.get("general.architecture", "unknown"))
    if architecture == "clip" or "adapter.type" in metadata:
        raise _unsupported(f"{path} is a vision projector or an adapter, not a chat model.")
    facts = ModelFacts("gguf", architecture, _context(metadata, [f"{architecture}.context_length"]))
    return Model(name, files[0], facts, sum(file.stat().st_size for file in files))


def _inspect_folder(name: str, folder: Path) -> Model:
    if not (folder / "config.json").is_file():
        raise _unsupported(f"{folder} is not a model: it has no config.json and no GGUF file.")
    config = read_json(folder / "config.json")
    if isinstance(text_config := config.get("text_config"), dict):
        config = text_config | config
    files = weight_files(folder)
    if not files:
        raise damaged(folder, "has no weights")
    if files[0].suffix == ".bin":
        _check_pickles(files)
        stored_format = "pytorch"
    else:
        endings = {key.rpartition(".")[2] for file in files for key in read_tensor_table(file)[0]}
        quantised = (format_ for end, format_ in _FORMAT_BY_TENSOR.items() if end in endings)
        stored_format = next(quantised, "safetensors")
    facts = ModelFacts(
        _declared_format(config) or stored_format,
        str(config.get("model_type", "unknown")),
        _context(config, _CONTEXT_KEYS),
    )
    return Model(name, folder, facts, sum(file.stat().st_size for file in files))


def _declared_format(config: dict[str, Any]) -> str | None:
    quantisation = config.get("quantization_config")
    if not quantisation or not isinstance(quantisation, dict):
        return None
    return str(
        quantisation.get("quant_method") or ("mlx" if "quantization" in config else "bitsandbytes")
    )


def _check_pickles(files: list[Path]) -> None:
    """Torch saves a zip file, whose index is at the end."""
    for path in files:
        with path.open("rb") as file:
            if file.read(2) in (b"PK", b"") and not zipfile.is_zipfile(file):
                raise damaged(path, "is truncated")


def _context(values: dict[str, Any], keys: Any) -> int | None:
    lengths = (values.get(key) for key in keys)
    return next((length for length in lengths if isinstance(length, int) and length > 0), None)


def _unsupported(message: str) -> LoadstoneError:
    return LoadstoneError(message, "model_unsupported")
