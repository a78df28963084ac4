"""Finds the loaders, and defines what a loader's `spec.py` says. Standard library only.

A spec is data and pure functions: the app reads it without importing any model library.
"""

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass

from loaders import engines


@dataclass(frozen=True)
class Gpu:
    vendor: str  # nvidia, amd or apple
    name: str
    arch: str  # "8.6", "gfx906", "m2"
    vram_mib: int = 0

    @property
    def compute_capability(self) -> float:
        return float(self.arch) if self.vendor == "nvidia" else 0.0


@dataclass(frozen=True)
class Hardware:
    os: str  # linux, windows or macos
    cpu_cores: int
    cpu_arch: str = "x86_64"
    cpu_features: tuple[str, ...] = ()  # vector instructions, by Linux's names
    gpus: tuple[Gpu, ...] = ()
    cuda_version: float = 0.0  # the newest that the NVIDIA driver runs

    @property
    def gpu_vendor(self) -> str | None:
        return self.gpus[0].vendor if self.gpus else None


@dataclass(frozen=True)
class ModelFacts:
    """What a model's headers say about it."""

    format: str
    architecture: str
    trained_context: int | None = None


@dataclass(frozen=True)
class Fit:
    """A loader can run a model. The highest `rank` is tried first."""

    rank: int
    reason: str
    repack: bool = False


@dataclass(frozen=True)
class Misfit:
    reason: str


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
class LoaderSpec:
    id: str  # also names its pins, requirements/<id>.txt
    engine: str  # the module with `open_engine`
    assess: Callable[[ModelFacts, Hardware], Fit | Misfit]
    builds: Callable[[Hardware], list[Build]]  # best first; the first that works is kept
    smoke_test: str  # Python code that fails if a build cannot run on this machine
    has_run_on_gpu: bool
    splits_layers: bool  # can put some layers on the GPU and the rest on the CPU
    aliases: tuple[str, ...] = ()

    def answers_to(self, name: str) -> bool:
        return name.lower() in (self.id, *self.aliases)


def find_loaders() -> list[LoaderSpec]:
    return [
        importlib.import_module(f"{engines.__name__}.{folder.name}.spec").SPEC
        for folder in pkgutil.iter_modules(engines.__path__)
        if folder.ispkg
    ]
