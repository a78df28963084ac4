"""Tells what a model is from its headers, and whether all of it is there. No weights are read."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.model_folder import SIDE_FILES, damaged, read_json, weight_files
from loaders.pipeline import pipeline_in
from loaders.weight_headers import read_tensor_table
from modules.library import pickle_skimming
from modules.library.config import number
from modules.library.facts import folder_facts, gguf_facts, not_for_chat
from modules.library.formats import Tensors
from modules.library.gguf_header import read_gguf_header

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)


@dataclass(frozen=True)
class Model:
    name: str
    path: Path  # a folder, or a GGUF file (the first, if it is split)
    facts: ModelFacts
    files: tuple[Path, ...] = ()  # its weights
    size: int = 0

    @property
    def created(self) -> int:
        """When it came here, in Unix time."""
        return int(self.path.stat().st_mtime) if self.path.exists() else 0

    def check_chats(self) -> None:
        if self.facts.embeds:
            message = f"{self.name} is an embedding model, so it cannot chat."
            raise LoadstoneError(f"{message} Ask it through /v1/embeddings.", "invalid_request")


def gguf_shards(name: str) -> list[str]:
    """The names of every part of the GGUF that `name` is a part of, in order."""
    if not (split := _SHARD.fullmatch(name)):
        return [name]
    stem, _, count, suffix = split.groups()
    return [f"{stem}-{part:05}-of-{count}{suffix}" for part in range(1, max(int(count), 1) + 1)]


def first_shard(name: str) -> str:
    split = _SHARD.fullmatch(name)
    return f"{split[1]}-00001-of-{split[3]}{split[4]}" if split else name


def gguf_stem(name: str) -> str:
    if split := _SHARD.fullmatch(name):
        return split[1]
    return name[: -len(".gguf")] if name.lower().endswith(".gguf") else name


def fingerprint(model: Model) -> str:
    """Changes when any of its files does."""
    files = sorted(model.path.iterdir()) if model.path.is_dir() else model.files
    stats = [(file.name, file.stat()) for file in files if file.is_file() and file.name[0] != "."]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return hashlib.sha256(ascii((str(model.path.resolve()), stamps)).encode()).hexdigest()[:16]


def inspect_model(name: str, path: Path, *, weights_needed: bool = True) -> Model:
    try:
        if path.is_dir():
            return _inspect_folder(name, path, weights_needed)
        return _inspect_gguf(name, path)
    except OSError as error:
        raise LoadstoneError(f"{path} cannot be read: {error}", "model_damaged") from error
    except LoadstoneError as error:
        if str(path.parent) in str(error):
            raise
        raise LoadstoneError(f"{path} cannot be used. {error}", error.code) from error


def _inspect_gguf(name: str, path: Path) -> Model:
    files = tuple(path.with_name(shard) for shard in gguf_shards(path.name))
    for file in files:
        if not file.is_file():
            raise damaged(file, "is missing")
    header, *others = map(read_gguf_header, files)
    if (parts := int(number(header.metadata.get("split.count")))) > len(files):
        message = (
            f"It is one of {parts} parts, whose names must end as in -00001-of-{parts:05}.gguf."
        )
        raise LoadstoneError(message, "model_damaged")
    for other in others:
        header.tensor_sizes |= other.tensor_sizes
    size = sum(file.stat().st_size for file in files)
    return Model(name, files[0], gguf_facts(header, size), files, size)


def _inspect_folder(name: str, folder: Path, weights_needed: bool) -> Model:
    config = read_json(folder / "config.json")
    if not config and (folder / "adapter_config.json").is_file():
        raise not_for_chat("a LoRA adapter")
    try:
        files = tuple(weight_files(folder))
    except LoadstoneError:
        if weights_needed:
            raise
        files = ()
    if not files and not (folder / "config.json").is_file():
        raise LoadstoneError("It has no config.json and no GGUF file.", "model_unsupported")
    if not files and weights_needed:
        raise damaged(folder, "has no weights")
    side_files = {each: read_json(folder / each) for each in SIDE_FILES}
    size = sum(file.stat().st_size for file in files)
    tensors: Tensors = {}
    pipeline = pipeline_in(folder)
    if files and files[0].suffix != ".safetensors":
        for index in map(pickle_skimming.read_index, files):
            tensors = pickle_skimming.tensors_in(index) | tensors
            if "W_q" in tensors:
                side_files.setdefault("pickle", pickle_skimming.hqq_settings(index))
        facts = folder_facts(config, side_files, tensors, size, is_pickled=True, pipeline=pipeline)
    else:
        for file in files:
            tensors |= read_tensor_table(file)[0]
        facts = folder_facts(config, side_files, tensors, pipeline=pipeline)
    return Model(name, folder, facts, files, size)
