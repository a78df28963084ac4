"""What a hub repository offers: which files make each model, and what it is, before downloading."""

import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.model_folder import SIDE_FILES, json_object
from loaders.pipeline import INDEX, STEP_FOLDER, read_pipeline
from loaders.weight_headers import HEADER_LIMIT, tensor_table
from modules.library.address import Address
from modules.library.catalog import preferred_gguf
from modules.library.facts import folder_facts, gguf_facts
from modules.library.gguf_header import read_gguf_start
from modules.library.hub import Hub, RemoteFile
from modules.library.inspection import first_shard, gguf_shards, gguf_stem
from modules.library.layouts import DESCRIPTIONS, WEIGHTS

BRANCH_LIMIT = 100
HEADER_BYTES = 256 * 1024


@dataclass(frozen=True)
class Offer:
    address: Address
    size: int = 0
    facts: ModelFacts | None = None
    problem: str = ""  # why there are no facts

    @property
    def label(self) -> str:
        branch = "" if self.address.revision == "main" else f"branch {self.address.revision}"
        return ", ".join(filter(None, [gguf_stem(self.address.path), branch])) or "main branch"


def choose_files(names: list[str], address: Address) -> list[str]:
    """One copy of the weights: safetensors, else one GGUF, else pickles. Never any code."""
    if address.path.lower().endswith(".gguf"):
        return _whole_gguf(address.path, names, address)
    prefix = _folder_of(address, names)
    here = [name for name in names if name.rpartition("/")[0] == prefix.rstrip("/")]
    weights = _weights(here, address.path) if f"{prefix}config.json" in here else []
    ggufs = [name for name in _chat_ggufs(names) if name.startswith(prefix)]
    if ggufs and not (weights and weights[0].endswith(".safetensors")):
        return _whole_gguf(preferred_gguf(ggufs), names, address)
    if weights:
        described = [name for name in here if name.endswith(DESCRIPTIONS)]
        return described + weights + _step_files(names, prefix)
    if any("ggml" in name.lower() and name.endswith(".bin") for name in names):
        message = f"{address.repo} is in the old GGML format. Get a GGUF version of the model."
        raise LoadstoneError(message, "model_unsupported")
    raise LoadstoneError(
        f"{address.repo} has no model on its {address.revision} branch: no GGUF file, and no "
        "config.json with weights. If it has other branches, name one as owner/name:branch.",
        "model_unsupported",
    )


def _step_files(names: list[str], prefix: str) -> list[str]:
    """An embedding model keeps its pooling and its last layers in numbered folders."""
    chosen = []
    for folder in sorted({name.rpartition("/")[0] for name in names}):
        if _is_step(folder, names) and folder == prefix + Path(folder).name:
            inside = [name for name in names if name.rpartition("/")[0] == folder]
            chosen += [name for name in inside if name.endswith(".json")] + _weights(inside, "")
    return chosen


def _is_step(folder: str, names: list[str]) -> bool:
    above, slash, name = folder.rpartition("/")
    return bool(STEP_FOLDER.fullmatch(name)) and above + slash + INDEX in names


def _folder_of(address: Address, names: list[str]) -> str:
    """The folder that the address names, or that holds the file it names, with its slash."""
    if address.path in names or not address.path:
        return "".join(address.path.rpartition("/")[:2])
    if not any(name.startswith(f"{address.path}/") for name in names):
        raise LoadstoneError(f"{address.repo} has no {address.path}.", "model_not_found")
    return f"{address.path}/"


def _weights(names: list[str], named: str) -> list[str]:
    """Old GPTQ repositories hold several variants side by side, each in one file."""
    if named in names and named.endswith(WEIGHTS) and "-of-" not in named:
        return [named]
    for pattern in (
        "model*.safetensors",
        "*.safetensors",
        "pytorch_model*.bin",
        "*.pt",
        "gptq_model*.bin",
    ):
        if found := sorted(name for name in names if fnmatchcase(Path(name).name, pattern)):
            is_indexed = any(name.endswith(".index.json") for name in names)
            return [name for name in found if "-of-" in name] or (
                found if is_indexed else found[:1]
            )
    return []


def list_offers(hub: Hub, address: Address) -> list[Offer]:
    """A bare id gives every branch. A branch, folder or file gives only what it holds."""
    addresses = [address]
    if address == Address(address.repo):
        others = [name for name in sorted(hub.branches(address.repo)) if name != "main"]
        addresses += [Address(address.repo, name) for name in others[:BRANCH_LIMIT]]
    with ThreadPoolExecutor(8) as pool:
        branches = list(zip(addresses, pool.map(hub.files, addresses), strict=True))
        found = [(each, files) for at, files in branches for each in _models_in(at, list(files))]
        if not found:
            choose_files(list(branches[0][1]), address)  # raises, with the reason
        return list(pool.map(lambda pair: _offer(hub, *pair), found))


def default_offer(hub: Hub, address: Address) -> Offer:
    """What downloading `address` would give."""
    files = hub.files(address)
    first = choose_files(list(files), address)[0]
    is_gguf = first.lower().endswith(".gguf")
    return _offer(hub, replace(address, path=first) if is_gguf else address, files)


def _models_in(address: Address, names: list[str]) -> list[Address]:
    if address.path.lower().endswith(".gguf"):
        return [replace(address, path=gguf_shards(address.path)[0])]
    prefix = _folder_of(address, names)
    configs = (name for name in sorted(names) if Path(name).name == "config.json")
    folders = [name.rpartition("/")[0] for name in configs if name.startswith(prefix)]
    folders = [folder for folder in folders if not _is_step(folder, names)]
    found = (
        [address] if address.path.endswith(WEIGHTS) else [replace(address, path=p) for p in folders]
    )
    ggufs = [replace(address, path=name) for name in _chat_ggufs(names) if name.startswith(prefix)]
    return [each for each in found if _is_folder_model(each, names)] + ggufs


def _is_folder_model(address: Address, names: list[str]) -> bool:
    try:
        return not choose_files(names, address)[0].lower().endswith(".gguf")
    except LoadstoneError:
        return False


def _offer(hub: Hub, address: Address, files: dict[str, RemoteFile]) -> Offer:
    size = 0
    try:
        chosen = [files[name] for name in choose_files(list(files), address)]
        size = sum(file.size for file in chosen)
        with hub.explained(address):
            if address.path.lower().endswith(".gguf"):
                start = hub.read_start(chosen[0], HEADER_BYTES)
                return Offer(address, size, gguf_facts(read_gguf_start(start), size))
            return Offer(address, size, _folder_facts(hub, chosen))
    except LoadstoneError as error:
        return Offer(address, size, problem=str(error))


def _folder_facts(hub: Hub, files: list[RemoteFile]) -> ModelFacts:
    prefix = "".join(files[0].name.rpartition("/")[:2])
    by_name = {file.name.removeprefix(prefix): file for file in files}

    def read(name: str) -> bytes | None:
        return hub.read_start(by_name[name], HEADER_LIMIT) if name in by_name else None

    texts = {
        name: json_object(data, Path(prefix + name))
        for name in ("config.json", *SIDE_FILES)
        if (data := read(name)) is not None
    }
    weights = [
        f for name, f in by_name.items() if not name.endswith(DESCRIPTIONS) and "/" not in name
    ]
    is_pickled = not weights[0].name.endswith(".safetensors")
    tensors = {} if is_pickled else _tensor_table(hub, weights[len(weights) // 2])
    size = sum(file.size for file in weights)
    config, pipeline = texts.pop("config.json", {}), read_pipeline(read)
    return folder_facts(config, texts, tensors, size, is_pickled=is_pickled, pipeline=pipeline)


def _tensor_table(hub: Hub, file: RemoteFile) -> dict[str, Any]:
    """One shard from the middle has layers, and so shows the format."""
    data = hub.read_start(file, HEADER_BYTES)
    end = 8 + struct.unpack("<Q", data[:8].ljust(8))[0]
    if len(data) < end <= HEADER_LIMIT:
        data = hub.read_start(file, end)
    return tensor_table(data[8:end], Path(file.name))


def _chat_ggufs(names: list[str]) -> list[str]:
    """Whole files and first parts. Here only its name tells a vision projector."""
    ggufs = (name for name in sorted(names) if name.lower().endswith(".gguf"))
    firsts = (name for name in ggufs if first_shard(name) == name)
    return [name for name in firsts if "mmproj" not in name.rpartition("/")[2].lower()]


def _whole_gguf(chosen: str, names: list[str], address: Address) -> list[str]:
    shards = gguf_shards(chosen)
    for shard in shards:
        if shard not in names:
            raise LoadstoneError(f"{address.repo} has no file {shard}.", "model_not_found")
    return shards
