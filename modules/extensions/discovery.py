"""Finds extensions, without running any of their code."""

import importlib.metadata
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed
from loaders.settings import listed
from modules.extensions.manifest import PARTS, Manifest, is_extension, read_manifest
from modules.paths import ROOT

ENTRY_POINTS = "loadstone.extensions"


def discover(own_folder: Path, given: Sequence[str]) -> tuple[dict[str, Manifest], list[str]]:
    """All of them by name, and the names of those `given` as names or paths.

    A path replaces one of the same name in the data folder, that a package, and that ours.
    """
    packages = [*_packages()][::-1]  # of two with one name, the first on Python's path counts
    packages.sort(key=lambda each: each.name)
    found = [*_in(ROOT / "extensions", "bundled"), *packages, *_in(own_folder, "folder")]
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
            text = well_formed(folder.name)
            if text not in manifests or manifests[text].folder != folder:
                manifests[text] = read_manifest(text, folder, "folder")
        names.append(text)
    return manifests, names


def _in(parent: Path, origin: str) -> Iterator[Manifest]:
    for folder in sorted(parent.glob("[!._]*")):
        if is_extension(folder):
            yield read_manifest(well_formed(folder.name), folder, origin)


def _packages() -> Iterator[Manifest]:
    """An entry point names a package, whose folder is then used like any other."""
    for distribution in importlib.metadata.distributions():
        try:
            points = distribution.entry_points.select(group=ENTRY_POINTS)
        except (TypeError, ValueError):  # a damaged list, perhaps of no extension's
            continue
        for point in points:
            if (folder := _folder_of(point.value)) and is_extension(folder):
                manifest = read_manifest(point.name, folder, "package")
            else:
                problem = (
                    f"Its entry point, {point.value}, is no package with {listed(PARTS, 'or')}."
                )
                manifest = Manifest(point.name, Path(), "package", point.name, problem=problem)
            yield replace(manifest, version=distribution.version)


def _folder_of(entry_point: str) -> Path | None:
    top, *inner = entry_point.partition(":")[0].strip().split(".")
    spec = importlib.util.find_spec(top) if top.isidentifier() else None
    places = (spec and spec.submodule_search_locations) or ()
    return next((Path(place, *inner) for place in places), None)
