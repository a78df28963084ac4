"""Finds the loaders, and defines what a loader's `spec.py` says. Standard library only.

A spec is data and pure functions: the app reads it without importing any model library.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loaders import engines
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import Footprint, Setup
from loaders.settings import Setting


@dataclass(frozen=True)
class Fit:
    """A loader can run a model. Of the plans that fit in memory, the highest `rank` is first."""

    rank: int  # about 90 for the fastest way, 60 for a good one, 30 for a slow or lossy one
    reasons: tuple[str, ...]
    repack: str | None = None  # exact or approximate
    cache_types: tuple[str, ...] = ("f16",)
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the loader's own settings
    objection: str | None = None  # why it is rejected, unless the user names this loader
    is_built: bool = True  # the engine can carry this out today


@dataclass(frozen=True)
class Misfit:
    reason: str
    is_about_format: bool = False  # it never reads such files, so the reason tells the user least


@dataclass(frozen=True)
class Compile:
    """A pinned package that is compiled here, by CMake through scikit-build-core."""

    package: str
    definitions: tuple[str, ...]  # NAME=VALUE
    overrides: str = ""  # CMake code to run after each project()
    tools: tuple[str, ...] = ()  # programs needed besides a C++ compiler


@dataclass(frozen=True)
class Build:
    """One way to install a loader's pins."""

    name: str
    index: str | None = None  # the makers' own wheel index
    compile: Compile | None = None


@dataclass(frozen=True)
class EngineSpec:
    """How a loader's engine is installed, from requirements/<id>.txt, and started."""

    module: str  # has `open_engine`
    packages: tuple[str, ...]  # those whose versions decide its results
    builds: Callable[[Hardware], list[Build]]  # best first; the first that works is kept
    smoke_test: str  # Python code that fails if a build cannot run on this machine
    gpu_test: str  # Python code that fails if a build cannot use the one GPU that it sees
    has_run_on_gpu: bool = False


@dataclass(frozen=True)
class LoaderSpec:
    id: str
    # Given the GPUs that a plan would use, perhaps none, and the settings that the user chose.
    assess: Callable[[ModelFacts, Hardware, Mapping[str, Any]], Fit | Misfit]
    footprint: Callable[[ModelFacts, Setup], Footprint]
    engine: EngineSpec | None = None  # without one, it can only be planned for
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # What is left of its rank when it puts layers on the CPU beside a GPU. 0 if it cannot.
    offload_worth: float = 0
    needs: str = ""  # what the user must supply, where Loadstone cannot install it
    aliases: tuple[str, ...] = ()

    def answers_to(self, name: str) -> bool:
        return name.lower() in (self.id, *self.aliases)


def find_loaders() -> list[LoaderSpec]:
    return [
        importlib.import_module(f"{engines.__name__}.{folder.name}.spec").SPEC
        for folder in pkgutil.iter_modules(engines.__path__)
        if folder.ispkg
    ]
