"""What the app and a worker say to each other: one JSON object a line, tagged by request.

Every request ends in exactly one final event: its own kind of result, or `Failure`.
Standard library only.
"""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from loaders.settings import Setting


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn. The defaults are neutral: they leave the model's odds as they are."""

    temperature: float = Setting(
        float, "Higher is more varied. 0 always takes the likeliest token.", 0, 100
    ).field(1.0)
    top_k: int = Setting(
        int, "Keep only this many of the likeliest tokens. 0 or -1 keeps all.", -1
    ).field(0)
    top_p: float = Setting(
        float, "Keep the likeliest tokens that add up to this probability.", 0, 1
    ).field(1.0)
    min_p: float = Setting(
        float, "Drop tokens less likely than this share of the likeliest.", 0, 1
    ).field(0.0)
    repetition_penalty: float = Setting(
        float, "Above 1, discourages tokens of the recent text.", 0.01, 100, ("repeat_penalty",)
    ).field(1.0)
    repetition_penalty_range: int = Setting(
        int, "How many recent tokens the penalties look at. 0 is all.", 0
    ).field(1024)
    presence_penalty: float = Setting(
        float, "Subtracted once from each token that the reply has used.", -100, 100
    ).field(0.0)
    frequency_penalty: float = Setting(
        float, "Subtracted from a token each time that the reply has used it.", -100, 100
    ).field(0.0)
    seed: int | None = Setting(
        int, "Fixes the random choices. Unset or -1 draws a new seed.", -1, 2**64 - 1
    ).field(None)
    max_tokens: int | None = Setting(
        int,
        "The longest reply. Unset, it may fill the context.",
        1,
        aliases=("max_new_tokens", "max_completion_tokens"),
    ).field(None)
    stop: tuple[str, ...] = Setting(tuple, "End the reply before this text.").field(())


@dataclass(frozen=True)
class Message:
    role: str  # system, user or assistant
    content: str


# Requests


@dataclass(frozen=True)
class Repack:
    """Write the folder `source` as the GGUF file `target`. Ends in `Repacked`."""

    source: str
    target: str
    exact: bool = True  # as the plan promised: refuse rather than round a layer's weights
    quantise: str | None = None  # 8bit or 4bit, for an unquantised model


@dataclass(frozen=True)
class Load:
    """Ends in `Capabilities`. `engine` names a module with an `open_engine` function."""

    engine: str
    path: str
    ctx_size: int
    threads: int
    cache_type: str = "f16"
    cpu_layers: int = 0  # the first ones
    gpu_layers: tuple[int, ...] = ()  # the rest: how many on each GPU that the worker sees
    settings: dict[str, Any] = field(default_factory=dict)  # the loader's own


@dataclass(frozen=True)
class Check:
    """Ends in `Checked`: whether the loaded model makes sense of a plain text."""


@dataclass(frozen=True)
class Generate:
    """Ends in `Done`, after any number of `Delta`."""

    messages: tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    template: str | None = None  # replaces the model's own
    trim: bool = False  # leave out old turns that do not fit, instead of failing


@dataclass(frozen=True)
class Render:
    """Ends in `Rendered`: the prompt that these messages would make."""

    messages: tuple[Message, ...]
    template: str | None = None


@dataclass(frozen=True)
class Cancel:
    """Sent under the id of a `Generate`, which then ends in `Done` as "cancelled"."""


# Events


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float | None = None
    detail: str = ""


@dataclass(frozen=True)
class Accepted:
    """The prompt is sound and waits for its turn."""

    prompt_tokens: int
    dropped_messages: int


@dataclass(frozen=True)
class Delta:
    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True)
class Repacked:
    pass


@dataclass(frozen=True)
class Capabilities:
    context: int
    can_batch: bool
    cache_type: str


@dataclass(frozen=True)
class Checked:
    verdict: str  # sound, random or broken


@dataclass(frozen=True)
class Rendered:
    text: str
    prompt_tokens: int


@dataclass(frozen=True)
class Done:
    finish_reason: str  # stop, length or cancelled
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    seed: int
    first_token_seconds: float
    tokens_per_second: float
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failure:
    message: str
    code: str


Request = Repack | Load | Check | Generate | Render | Cancel
Final = Repacked | Capabilities | Checked | Rendered | Done | Failure
Event = Progress | Accepted | Delta | Final

_KINDS = {kind.__name__: kind for kind in (Request | Event | Message | Sampling).__args__}


def encode(request_id: int, body: Request | Event) -> bytes:
    return json.dumps([request_id, body], default=_tagged).encode("ascii") + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    request_id, body = json.loads(line, object_hook=_untagged)
    return request_id, body


def _tagged(value: Any) -> dict[str, Any]:
    fields = {item.name: getattr(value, item.name) for item in dataclasses.fields(value)}
    return {"$kind": type(value).__name__, **fields}


def _untagged(fields: dict[str, Any]) -> Any:
    if "$kind" not in fields:
        return fields
    kind = _KINDS[fields.pop("$kind")]
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})
