"""What the management routes answer with."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from loaders.protocol import Progress
from modules.library.downloads import Download
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager


@dataclass(frozen=True)
class InMemory:
    name: str
    state: str
    is_default: bool
    progress: Progress | None = None
    plan: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()

    @classmethod
    def ready(cls, loaded: Loaded, is_default: bool) -> "InMemory":
        plan = loaded.plan.as_json()
        warnings = (*loaded.changes, *loaded.warnings)
        return cls(loaded.model.name, "ready", is_default, None, plan, warnings)


@dataclass(frozen=True)
class Memory:
    loaded: list[InMemory]


@dataclass(frozen=True)
class Listing:
    models: list[dict[str, Any]]
    loaded: list[InMemory]


@dataclass(frozen=True)
class Saved:
    settings: dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Transfer:
    id: str
    state: str
    progress: Progress
    problem: str | None
    model: str | None

    @classmethod
    def of(cls, download: Download, model: str | None) -> "Transfer":
        problem = download.message or None
        return cls(download.address.key, download.state, download.progress, problem, model)


@dataclass(frozen=True)
class Transfers:
    downloads: list[Transfer]


def in_memory(manager: ModelManager) -> list[InMemory]:
    default = manager.status.model
    return [
        InMemory.ready(each.loaded, each.model == default)
        if each.loaded
        else InMemory(each.model.name, each.state, each.model == default, each.progress)
        for each in manager.statuses
        if each.model
    ]


def answer(value: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name need not be valid Unicode."""
    text = json.dumps(value, default=dataclasses.asdict)
    return Response(text, status, media_type="application/json")
