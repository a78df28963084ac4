"""Lends a worker two of the app's packages, and no others. Standard library only.

Both run on any CPython from 3.10. So hooks and grammars work alike in every loader's environment:
an old one that was rolled back to, and a user's own.
"""

import importlib.machinery
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

PACKAGES = ("pluggy", "llguidance")
_VARIABLE = "LOADSTONE_LENT"


def offer() -> dict[str, str]:
    """The environment variable that tells a worker where they are."""
    specs = filter(None, map(importlib.util.find_spec, PACKAGES))
    folders = {spec.name: str(Path(str(spec.origin)).parents[1]) for spec in specs}
    return {_VARIABLE: json.dumps(folders)}


def borrow() -> None:
    sys.meta_path.insert(0, _Finder(json.loads(os.environ.get(_VARIABLE, "{}"))))


class _Finder:
    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name not in self._folders:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self._folders[name]])

    def find_distributions(
        self, context: importlib.metadata.DistributionFinder.Context
    ) -> Iterable[importlib.metadata.Distribution]:
        """Each reads its own version as it is imported."""
        if context.name not in self._folders:
            return ()
        there = type(context)(name=context.name, path=[self._folders[context.name]])
        return importlib.metadata.MetadataPathFinder.find_distributions(there)
