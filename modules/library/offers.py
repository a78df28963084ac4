"""What a hub repository offers: which files make each model, and what it is, before downloading."""

import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.facts import ModelFacts
from loaders.model_folder import HEADER_LIMIT, json_object
from modules.library.address import Address
from modules.library.catalog import preferred_gguf
from modules.library.facts import folder_facts, gguf_facts
from modules.library.formats import SIDE_FILES
from modules.library.gguf_header import read_gguf_start
from modules.library.hub import Hub, RemoteFile
from modules.library.inspection import gguf_shards, gguf_stem

DESCRIPTIONS = (".json", ".jinja", ".model", ".tiktoken", "merges.txt", "vocab.txt")
BRANCH_LIMIT = 24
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
    ggufs = _chat_ggufs(names)
    if in_folder := [name for name in ggufs if name.startswith(f"{address.path}/")]:
        return _whole_gguf(preferred_gguf(in_folder), names, address)
    top = [name for name in names if "/" not in name] if "config.json" in names else []
    tensors = [name for name in top if name.endswith(".safetensors")]
    weights = [name for name in tensors if name.startswith("model")] or tensors
    if not weights and ggufs:
        return _whole_gguf(preferred_gguf(ggufs), names, address)
    weights = weights or [n for n in top if n.startswith("pytorch_model") and n.endswith(".bin")]
    weights = weights or [name for name in top if name.endswith(".pt")][:1]
    if not weights:
        raise LoadstoneError(
            f"{address.repo} has no model on its {address.revision} branch: no GGUF file, and no "
            "config.json with weights. If it has other branches, name one as owner/name:branch.",
            "model_unsupported",
        )
    return [name for name in top if name.endswith(DESCRIPTIONS)] + weights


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
    return _offer(
        hub, replace(address, path=first if first.lower().endswith(".gguf") else ""), files
    )


def _models_in(address: Address, names: list[str]) -> list[Address]:
    if address.path.lower().endswith(".gguf"):
        return [replace(address, path=gguf_shards(address.path)[0])]
    ggufs = _chat_ggufs(names)
    if in_folder := [name for name in ggufs if name.startswith(f"{address.path}/")]:
        return [replace(address, path=name) for name in in_folder]
    try:
        has_folder = "config.json" in choose_files(names, address)
    except LoadstoneError:
        has_folder = False
    return [replace(address, path=path) for path in [""] * has_folder + ggufs]


def _offer(hub: Hub, address: Address, files: dict[str, RemoteFile]) -> Offer:
    size = 0
    try:
        chosen = [files[name] for name in choose_files(list(files), address)]
        size = sum(file.size for file in chosen)
        with hub.explained(address):
            if address.path:
                start = hub.read_start(chosen[0], HEADER_BYTES)
                return Offer(address, size, gguf_facts(read_gguf_start(start), size))
            return Offer(address, size, _folder_facts(hub, chosen))
    except LoadstoneError as error:
        return Offer(address, size, problem=str(error))
    except (LookupError, TypeError, ValueError, AttributeError):
        return Offer(address, size, problem="Its headers are damaged.")


def _folder_facts(hub: Hub, files: list[RemoteFile]) -> ModelFacts:
    wanted = (file for file in files if file.name in ("config.json", *SIDE_FILES))
    texts = {f.name: json_object(hub.read_start(f, HEADER_LIMIT), Path(f.name)) for f in wanted}
    weights = [file for file in files if not file.name.endswith(DESCRIPTIONS)]
    is_pickled = not weights[0].name.endswith(".safetensors")
    tensors = {} if is_pickled else _tensor_table(hub, weights[len(weights) // 2])
    size = sum(file.size for file in weights)
    return folder_facts(texts.pop("config.json"), texts, tensors, size, is_pickled=is_pickled)


def _tensor_table(hub: Hub, file: RemoteFile) -> dict[str, Any]:
    """One shard from the middle has layers, and so shows the format."""
    data = hub.read_start(file, HEADER_BYTES)
    end = 8 + struct.unpack("<Q", data[:8].ljust(8))[0]
    if len(data) < end <= HEADER_LIMIT:
        data = hub.read_start(file, end)
    table = json_object(data[8:end], Path(file.name))
    return {name: entry for name, entry in table.items() if name != "__metadata__"}


def _chat_ggufs(names: list[str]) -> list[str]:
    """Whole files and first parts. Here only its name tells a vision projector."""
    ggufs = (name for name in sorted(names) if name.lower().endswith(".gguf"))
    firsts = (name for name in ggufs if gguf_shards(name)[0] == name)
    return [name for name in firsts if "mmproj" not in name.rpartition("/")[2].lower()]


def _whole_gguf(chosen: str, names: list[str], address: Address) -> list[str]:
    shards = gguf_shards(chosen)
    for shard in shards:
        if shard not in names:
            raise LoadstoneError(f"{address.repo} has no file {shard}.", "model_not_found")
    return shards
