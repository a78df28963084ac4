"""What a spec says of an engine that is an OpenAI server of its own. Standard library only.

The app launches such an engine on loopback, in place of a worker, and talks to it over HTTP.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loaders.facts import ModelFacts
from loaders.hardware import Gpu
from loaders.server_dialect import ServerDialect

LOOPBACK = "127.0.0.1"
KERNEL_TILE = 128  # quantised kernels cut a matrix into blocks of at least this many inputs


@dataclass(frozen=True)
class Layout:
    """How a model is cut over the GPUs of all its machines."""

    tensor: int = 1  # the GPUs that share each layer
    stages: int = 1  # the runs of layers
    nodes: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.stages


@dataclass(frozen=True)
class Assignment:
    """All that a server is launched from."""

    path: str
    model: ModelFacts
    port: int
    key: str = field(repr=False)
    ctx_size: int
    cache_type: str = "f16"
    threads: int = 1
    settings: Mapping[str, Any] = field(default_factory=dict)  # the loader's own
    gpus: tuple[Gpu, ...] = ()  # this machine's, with what is free on them now
    layout: Layout = Layout()
    held_mib: int = 0  # on each GPU, for weights and cache
    working_mib: int = 0  # on each GPU, besides that
    template: str = ""  # the model's chat template
    lora_rank: int = 0


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]  # the first is a program in the loader's environment
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Invocation:
    arguments: tuple[str, ...]  # for `serve`, in the engine's module. They never show in `ps`.
    model: str = "model"  # what requests call it
    variables: Mapping[str, str] = field(default_factory=dict)
    slots: int = 1  # replies that it writes at once
    first: tuple[
        str, ...
    ] = ()  # a command to run before it. What that leaves running ends with it.
    other_nodes: tuple[Command, ...] = ()  # for the user to run, one on each


@dataclass(frozen=True)
class ServerSpec:
    invoke: Callable[[Assignment], Invocation]
    dialect: Callable[[Mapping[str, Any]], ServerDialect]  # given the loader's own settings
    stages: Mapping[str, str] = field(default_factory=dict)  # a text in its log, and what it means


def layout_of(model: ModelFacts, gpus: int, nodes: int = 1) -> Layout:
    """With `gpus` in each machine. Layers are shared only within one, where the links are fast."""
    tensor = max(n for n in range(1, gpus + 1) if gpus % n == 0 and _divides(model, n))
    return Layout(tensor, gpus * nodes // tensor, nodes)


def cache_heads(model: ModelFacts) -> list[int]:
    """The counts that its layers have. A latent cache is whole on every GPU, like a single head."""
    shape = model.shape
    layers = (layer for layer in shape.layers if layer.keys and shape.head_size)
    return [max(1, each.keys // shape.head_size) if each.values else 1 for each in layers] or [1]


def _divides(model: ModelFacts, ways: int) -> bool:
    shape, scheme = model.shape, model.quantisation
    block = max(scheme.group_size, KERNEL_TILE) if scheme else 1
    inputs = shape.feed_forward, shape.heads * shape.head_size
    return ways == 1 or (
        shape.heads >= ways
        and shape.heads % ways == 0
        and all(heads % ways == 0 or ways % heads == 0 for heads in cache_heads(model))
        and all(size % (ways * block) == 0 for size in inputs)
    )
