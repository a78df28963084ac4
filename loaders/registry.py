"""Finds the loaders, and defines what a loader's `spec.py` says. Standard library only.

A spec is data and pure functions: the app reads it without importing any model library.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from loaders import engines
from loaders.facts import ModelFacts
from loaders.hardware import Hardware
from loaders.memory import Footprint, Packing, Setup
from loaders.protocol import WorkerExtension
from loaders.servers import ServerSpec
from loaders.settings import Setting


@dataclass(frozen=True)
class Fit:
    """A loader can run a model. Of the plans that fit in memory, the highest `rank` is first."""

    rank: int  # about 90 for the fastest way, 60 for a good one, 30 for a slow or lossy one
    reasons: tuple[str, ...]
    repack: str | None = None  # exact or approximate
    cache_types: tuple[str, ...] = ("f16",)  # its engine's own
    defaults: Mapping[str, Any] = field(default_factory=dict)  # for the loader's own settings
    objection: str | None = None  # why it is rejected, unless the user names this loader
    repack_size: float = 0  # in bytes
    stretched_context: int | None = None  # what the settings make of the trained one
    context_limit: int | None = None  # beyond it, this loader would compute wrongly
    needs_extra: bool = False  # see EngineSpec.extra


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
class Torch:
    """A flavour of torch. It is installed once, and shared by every loader that pins it."""

    flavour: str
    size_mib: int = field(repr=False)  # on disk
    index: str | None = None
    newest: str = ""  # the flavour's last release, taken if the pinned one is later


@dataclass(frozen=True)
class Build:
    """One way to install a loader's pins. Its repr goes into the environment's name."""

    name: str
    size_mib: int = field(default=0, repr=False)  # on disk, without torch
    index: str | None = None  # the makers' own wheel index
    compile: Compile | None = None
    torch: Torch | None = None
    variables: tuple[tuple[str, str], ...] = ()  # for pip, and the packages that it builds
    is_fallback: bool = field(default=False, repr=False)  # it may not suit this machine's GPU


@dataclass(frozen=True)
class Extra:
    """Pins that not every machine can build. The loader is installed without them if need be."""

    packages: tuple[str, ...]
    advice: str  # what building them takes


def _plain_build(_: Hardware) -> list[Build]:
    return [Build("default")]


@dataclass(frozen=True)
class EngineSpec:
    """How a loader's engine is installed, from requirements/<id>.txt, and started.

    The tests are Python code. It runs in the environment, and may import `loaders`.
    An extension's loader has its module and its requirements/ in the extension's folder.
    """

    module: str  # has `open_engine`, or for a server, `serve`
    packages: tuple[str, ...] = ()  # those whose versions decide its results
    # Best first; the first that works is kept. None: the user supplies an installation, whose
    # folder goes on the worker's path.
    builds: Callable[[Hardware], list[Build] | Misfit] | None = _plain_build
    smoke_test: str = ""  # fails if a build cannot run on this machine
    gpu_test: str = ""  # fails if a build cannot use the one GPU that it sees
    instructions: str = ""  # prints the vector instructions that a build uses, for `doctor`
    extra: Extra | None = None
    installs_itself: bool = False  # when a load needs it, without being asked for
    has_run_on_gpu: bool = False
    borrows: str = ""  # the loader in whose environment it runs, if it has none of its own
    server: ServerSpec | None = None  # it is launched as one, in place of a worker


@dataclass(frozen=True)
class CodedType:
    """A cache type that an extension's codec supplies."""

    packing: Packing
    extension: WorkerExtension
    is_on: bool


@dataclass(frozen=True)
class LoaderSpec:
    id: str
    # Given the GPUs that a plan would use, perhaps none, and the settings that the user chose.
    assess: Callable[[ModelFacts, Hardware, Mapping[str, Any]], Fit | Misfit]
    footprint: Callable[[ModelFacts, Setup], Footprint]
    engine: EngineSpec | None = None  # without one, it can only be planned for
    settings: Mapping[str, Setting] = field(default_factory=dict)
    # Values worth timing, for settings that change only speed and rounding. Each has a default.
    tunables: Callable[[ModelFacts, Setup], Mapping[str, Sequence[Any]]] | None = None
    # What is left of its rank when it puts layers on the CPU beside a GPU. 0 if it cannot.
    offload_worth: float = 0
    needs: str = ""  # what the user must supply, where Loadstone cannot install it
    aliases: tuple[str, ...] = ()
    can_be_deterministic: bool = False  # the same forwards give the same bits
    takes_codecs: bool = False  # its engine lets an extension pack the cache's tensors
    at_address: bool = False  # its models run elsewhere, so it needs no engine and no memory
    embedder: "LoaderSpec | None" = None  # how it runs an embedding model, if it can
    # The app fills these in. Every spec gets all of the types, whether it takes them or not.
    coded_types: Mapping[str, CodedType] = field(default_factory=dict)
    home: WorkerExtension | None = None  # the extension that it comes from

    @property
    def environment(self) -> str:
        """The id of the loader that is installed to run it."""
        return (self.engine and self.engine.borrows) or self.id

    @property
    def server(self) -> ServerSpec | None:
        return self.engine.server if self.engine else None

    def answers_to(self, name: str) -> bool:
        return name.lower() in (self.id, *self.aliases)


def find_loaders() -> list[LoaderSpec]:
    return [
        importlib.import_module(f"{engines.__name__}.{folder.name}.spec").SPEC
        for folder in pkgutil.iter_modules(engines.__path__)
        if folder.ispkg
    ]
