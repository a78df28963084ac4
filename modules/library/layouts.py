"""Finds the models in a folder, be it a plain one, a Hugging Face cache or Ollama's store."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json
from modules.library.gguf_header import MAGIC, OLD_GGML_MAGICS
from modules.library.inspection import gguf_shards, gguf_stem

DEPTH_LIMIT = 5  # also ends a loop of links
WEIGHTS = (".safetensors", ".bin", ".pt")
DESCRIPTIONS = (".json", ".jinja", ".model", ".tiktoken", "merges.txt", "vocab.txt")
NEVER_GGUF = (".json", ".md", ".txt", ".safetensors", ".part", ".partial", ".incomplete")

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
    loose = [child for child in children if is_gguf(folder / child)]
    if is_model_folder(children):
        yield name, folder
    # A stray config or stray weights hide nothing below them.
    is_whole = "config.json" in children and any(
        c.endswith(WEIGHTS) and c not in loose for c in children
    )
    prefix = f"{name}/" if name else ""
    for child in children:
        if child in loose:
            if gguf_shards(child)[0] == child or gguf_shards(child)[0] not in loose:
                yield prefix + gguf_stem(child), folder / gguf_shards(child)[0]
        elif depth and not is_whole:
            yield from _walk(folder / child, prefix + child, depth - 1)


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
    with suppress(OSError, ValueError):
        refs = (ref for ref in sorted(folder.glob("refs/*")) if ref.is_file())
        branches = {ref.read_text(encoding="utf-8").strip(): ref.name for ref in refs}
        for snapshot in sorted((folder / "snapshots").iterdir()):
            branch = branches.get(snapshot.name, snapshot.name[:8])
            for name, path in _walk(snapshot, repo if branch == "main" else f"{repo}@{branch}", 2):
                # Libraries often fetch only a config or a tokenizer.
                if path.is_file() or any(file.suffix in WEIGHTS for file in path.iterdir()):
                    yield name, path


def _ollama(folder: Path) -> Found:
    for manifest in sorted(folder.glob("manifests/*/*/*/*")):
        *_, owner, model, tag = manifest.parts
        with suppress(OSError, LoadstoneError, LookupError, TypeError, AttributeError):
            for layer in read_json(manifest)["layers"]:
                if layer["mediaType"] == "application/vnd.ollama.image.model":
                    blob = folder / "blobs" / Path(layer["digest"].replace(":", "-")).name
                    yield f"{owner}/{model}:{tag}".removeprefix("library/"), blob
