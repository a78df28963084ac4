"""Finds the models in a folder, be it a plain one, a Hugging Face cache or Ollama's store."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.model_folder import read_description, read_json
from modules.files import decode_text
from modules.library.gguf_header import MAGIC, OLD_GGML_MAGICS
from modules.library.inspection import first_shard, gguf_stem

DEPTH_LIMIT = 5  # also ends a loop of links
WEIGHTS = (".safetensors", ".bin", ".pt")
DESCRIPTIONS = (".json", ".jinja", ".model", ".tiktoken", "merges.txt", "vocab.txt")
NEVER_GGUF = (".json", ".md", ".txt", ".safetensors", ".part", ".partial", ".incomplete")
_OLLAMA_WEIGHTS = "application/vnd.ollama.image.model"
_MANIFEST = {"layers?": [{"mediaType": str, "digest": str}]}
_DIGEST = re.compile(r"sha256[:-][0-9a-f]{1,64}")

Found = Iterator[tuple[str, Path]]


def find_models(folder: Path) -> Found:
    """Each model's name and path. Nothing is read but listings, manifests and magic numbers."""
    if os.path.isdir(folder / "manifests") and os.path.isdir(folder / "blobs"):
        yield from _ollama(folder)
    else:
        for name, path in _walk(folder, "", DEPTH_LIMIT):
            yield name or folder.name, path


def is_model_folder(names: list[str]) -> bool:
    """A config.json beside nothing but GGUF files only describes those."""
    if any(name.endswith(".safetensors") for name in names):
        return True
    has_gguf = any(name.lower().endswith(".gguf") for name in names)
    return "config.json" in names and (not has_gguf or any(n.endswith(WEIGHTS) for n in names))


def _walk(folder: Path, name: str, depth: int) -> Found:
    try:
        children = sorted(child for child in os.listdir(folder) if not child.startswith("."))
    except OSError:
        return
    if folder.name.startswith("models--") and "snapshots" in children:
        yield from _hub_cache_entry(folder)
        return
    loose = {child for child in children if is_gguf(folder / child)}
    if is_model_folder(children):
        yield name, folder
    # A stray config or stray weights hide nothing below them.
    is_whole = "config.json" in children and any(
        c.endswith(WEIGHTS) and c not in loose for c in children
    )
    prefix = f"{name}/" if name else ""
    for child in children:
        if child in loose:
            if (first := first_shard(child)) == child or first not in loose:
                yield prefix + gguf_stem(child), folder / first
        elif depth and not is_whole and not _leads_back(folder / child):
            yield from _walk(folder / child, prefix + child, depth - 1)


def _leads_back(path: Path) -> bool:
    """A link to a folder that it is in would list each model many times."""
    real = os.path.realpath
    return os.path.islink(path) and Path(real(path.parent)).is_relative_to(real(path))


def is_gguf(path: Path) -> bool:
    """Old GGML files count, so that they can be explained."""
    if path.name.endswith(NEVER_GGUF):
        return False
    if path.name.lower().endswith(".gguf"):
        return not os.path.isdir(path)
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(4) in (MAGIC, *OLD_GGML_MAGICS)
    return False


def _hub_cache_entry(folder: Path) -> Found:
    """The main branch goes by the hub's id, and any other by id@branch or id@commit."""
    repo = folder.name.removeprefix("models--").replace("--", "/")
    with suppress(OSError, LoadstoneError):
        refs = ((ref, read_description(ref)) for ref in sorted(folder.glob("refs/*")))
        branches = {decode_text(data).strip(): ref.name for ref, data in refs if data}
        for snapshot in sorted((folder / "snapshots").iterdir()):
            branch = branches.get(snapshot.name, snapshot.name[:8])
            for name, path in _walk(snapshot, repo if branch == "main" else f"{repo}@{branch}", 2):
                # Libraries often fetch only a config or a tokenizer.
                if path.is_file() or any(file.suffix in WEIGHTS for file in path.iterdir()):
                    yield name, path


def _ollama(folder: Path) -> Found:
    for manifest in sorted(folder.glob("manifests/*/*/*/*")):
        *_, owner, model, tag = manifest.parts
        with suppress(OSError, LoadstoneError):
            for layer in read_json(manifest, _MANIFEST).get("layers") or ():
                if layer["mediaType"] == _OLLAMA_WEIGHTS and _DIGEST.fullmatch(layer["digest"]):
                    blob = folder / "blobs" / layer["digest"].replace(":", "-")
                    yield f"{owner}/{model}:{tag}".removeprefix("library/"), blob
