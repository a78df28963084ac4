"""Finds extensions, without running any of their code."""

import importlib.metadata
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.settings import listed
from modules.extensions.manifest import PARTS, Manifest, is_extension, read_manifest
from modules.paths import ROOT

ENTRY_POINTS = "loadstone.extensions"


def discover(own_folder: Path, given: Sequence[str]) -> tuple[dict[str, Manifest], list[str]]:
    """All of them by name, and the names of those `given` as names or paths.

    A path replaces one of the same name in the data folder, that a package, and that ours.
    """
    found = [*_in(ROOT / "extensions", "bundled"), *_packages(), *_in(own_folder, "folder")]
    manifests, names = {each.name: each for each in found}, []
    for text in given:
        if text not in manifests:
            folder = Path(text).expanduser().resolve()
            folder = folder.parent if folder.name in PARTS else folder
            if not is_extension(folder):
                raise LoadstoneError(
                    f"There is no extension {text!r}. Choose from {', '.join(manifests)}, or give "
                    f"a folder that holds {listed(PARTS[1:], 'or')}.",
                    "invalid_request",
                )
            text = folder.name
            if text not in manifests or manifests[text].folder != folder:
                manifests[text] = read_manifest(text, folder, "folder")
        names.append(text)
    return manifests, names


def _in(parent: Path, origin: str) -> Iterator[Manifest]:
    for folder in sorted(parent.glob("[!._]*")):
        if is_extension(folder):
            yield read_manifest(folder.name, folder, origin)


def _packages() -> Iterator[Manifest]:
    """An entry point names a package, whose folder is then used like any other."""
    for point in sorted(importlib.metadata.entry_points(group=ENTRY_POINTS), key=str):
        top, *inner = point.module.split(".")
        spec = importlib.util.find_spec(top)
        folder = Path(next(iter((spec and spec.submodule_search_locations) or ()), top), *inner)
        manifest = read_manifest(point.name, folder, "package")
        if not is_extension(folder):
            problem = f"Its entry point, {point.value}, is no package with {listed(PARTS, 'or')}."
            manifest = replace(manifest, problem=problem)
        yield replace(manifest, version=point.dist.version) if point.dist else manifest
