"""What the app and a worker say to each other: one JSON object a line, tagged by request.

Every request ends in exactly one final event: its own kind of result, or `Failure`.
Standard library only.
"""

import dataclasses
import functools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from loaders.sampling import Sampling

CHECK_SENTENCE = "One day a little girl went to the shop to buy some bread and milk. "
UNTYPED = "\ufdd1"  # a noncharacter, for the text to come in a request that `is_ahead`


@dataclass(frozen=True)
class Tool:
    name: str
    description: str = ""
    parameters: str = "{}"  # a JSON schema
    strict: bool = False  # its arguments are held to the schema, even in a call that is not forced


@dataclass(frozen=True)
class ToolCall:
    """A part of a message, and the event for one whole call."""

    id: str
    name: str
    arguments: str  # a JSON object


@dataclass(frozen=True)
class Toolbox:
    tools: tuple[Tool, ...]
    choice: str = "auto"  # or none, or required
    only: tuple[str, ...] = ()  # the names that may be called, if not all
    parallel: bool = True  # a reply may hold several calls


@dataclass(frozen=True)
class Message:
    role: str  # system, user, assistant or tool
    content: str
    optional: bool = False  # left out before any turn is, when a chat outgrows the context
    name: str = ""  # the speaker's, or the tool's
    reasoning: str = ""  # an assistant's, for the templates that keep it between calls
    calls: tuple[ToolCall, ...] = ()  # an assistant's
    call_id: str = ""  # which call a tool answers


@dataclass(frozen=True)
class WorkerExtension:
    """An enabled extension that has a worker.py. Each request carries its own list of these."""

    name: str
    folder: str
    revision: int = 0  # another one is imported afresh
    settings: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Weighing:
    """One model keeps all its odds at some places of a prompt, and another is weighed by them."""

    file: str
    places: tuple[int, ...]  # ascending
    vocabulary_size: int  # of the one that keeps; a place takes two bytes for each token
    keeps: bool


# Requests


@dataclass(frozen=True)
class Repack:
    """Write the folder `source` as the GGUF file `target`. Ends in `Repacked`."""

    source: str
    target: str
    exact: bool = True  # as the plan promised: refuse rather than round a layer's weights
    quantise: str | None = None  # 8bit or 4bit, for an unquantised model
    layer_type: str | None = None  # in place of the usual one; refused if it would round them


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
    codec: WorkerExtension | None = None  # that supplies the cache type, if the engine does not
    home: WorkerExtension | None = None  # in whose folder `engine` is, if it is not ours
    deterministic: bool = False
    embeds: bool = False  # then the module has `open_embedder` instead
    speculates: bool = False
    draft: "Load | None" = None  # a small model with the same vocabulary, to speculate with


@dataclass(frozen=True)
class Check:
    """Ends in `Checked`: whether the loaded model makes sense of a plain text."""


@dataclass(frozen=True)
class Generate:
    """Ends in `Done`, after any number of `Delta`, `ToolCall`, `Odds` and `Note`.

    A token's `Odds` come before its text. With a `max_tokens` of 0, the prompt is only read.
    """

    messages: tuple[Message, ...]
    sampling: Sampling = field(default_factory=Sampling)
    template: str | None = None  # replaces the model's own
    trim: bool = False  # leave out old turns that do not fit, instead of failing
    prefill: str = ""  # the reply's first words, which the model goes on from
    speakers: tuple[str, ...] = ()  # the user's name and the character's, for a plain transcript
    extensions: tuple[WorkerExtension, ...] = ()
    thought: str = ""  # the reasoning before `prefill`, or with none, to go on from
    resumes: bool = False  # the reader has what is written already, and gets only what is added
    thinking: str | None = None  # one of `Capabilities.thinking`; any other is passed over
    role: str = "assistant"  # or user: whose turn the model writes
    text: str | None = None  # to go on from as it stands, in place of messages and a template
    tokens: tuple[int, ...] | None = None  # the same, as ids
    reasoning_limit: int | None = None  # in tokens, after which the model is made to answer
    now: str = ""  # the local time that the template sees, in ISO form, if not the present
    toolbox: Toolbox | None = None
    odds: int | None = None  # send `Odds` for each token of the reply, with this many rivals
    prompt_odds: bool = False  # and before those, for each token of the prompt
    weighing: Weighing | None = None  # with `prompt_odds`
    is_alternative: bool = False  # it has the prompt of the request before, and may wait for that
    is_seed_drawn: bool = False  # nobody chose it, so a server that takes none may do without
    # It only reads the start of a request that may come, and gives way to every other.
    is_ahead: bool = False
    owner: str = ""  # the stored chat, if its cache may be written to disk

    @property
    def is_raw(self) -> bool:
        return self.text is not None or self.tokens is not None


@dataclass(frozen=True)
class Render:
    """Ends in `Rendered`: the prompt that the request would make, even one that is too long."""

    request: Generate


@dataclass(frozen=True)
class Count:
    """Ends in `Counted`."""

    texts: tuple[str, ...]


@dataclass(frozen=True)
class Tokenise:
    """Ends in `Tokenised`."""

    text: str


@dataclass(frozen=True)
class Spell:
    """Ends in `Spelt`."""

    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Embed:
    """Ends in `Embedded`."""

    inputs: tuple[str | list[int], ...]  # texts, or their tokens
    dimensions: int | None = None  # keep only the first ones


@dataclass(frozen=True)
class Threads:
    """Use this many from now on. It has no answer."""

    count: int


@dataclass(frozen=True)
class KeepCaches:
    """How much may be kept of the caches that leave their slots. Ends in `Tended`."""

    ram_bytes: int = 0
    most_tokens: int = 0  # of one cache; memory could not hold a copy of a longer one
    disk_bytes: int = 0  # for all models together
    folder: str = ""
    key: str = ""  # of all but the tokens that decides what a cache holds
    brief_tokens: int = 2**31  # to copy more would make a running reply pause


@dataclass(frozen=True)
class WriteCaches:
    """Write these saved chats' caches to disk. Nothing else ever does. Ends in `Tended`."""

    owners: tuple[str, ...]
    is_last: bool = False  # there may be no other chance, so the answer waits for the disk
    is_settled: bool = False  # they may not grow again, so a file that lacks little is written too


@dataclass(frozen=True)
class ForgetCaches:
    """Drop a chat's caches, or with no owner those of no saved chat. Ends in `Tended`."""

    owner: str
    spares_slot: bool = False  # the chat goes on, and its next prompt will cut its slot back


@dataclass(frozen=True)
class Cancel:
    """Sent under the id of a `Generate`, which then ends in `Done` as "cancelled"."""


# Events


@dataclass(frozen=True)
class Progress:
    stage: str
    fraction: float | None = None
    detail: str = ""
    notice: str = ""  # lines that the user must act on, shown whole


@dataclass(frozen=True)
class Accepted:
    """The prompt is sound and waits for its turn."""

    prompt_tokens: int
    dropped_messages: int  # the first ones, not counting system text
    prompt: str = ""
    dropped_tokens: int = 0  # the first ones, of a `Generate.text`
    now: str = ""  # as the template saw it


@dataclass(frozen=True)
class Delta:
    text: str = ""
    reasoning: str = ""


@dataclass(frozen=True)
class Odds:
    """How likely the model found a token, before any sampler."""

    token: int  # -1 if a server does not say
    spelling: str  # its bytes as Latin-1, since they may be part of a character
    logprob: float | None  # None for a prompt's first token
    rivals: tuple["Odds", ...] = ()  # the likeliest tokens at its place, best first
    in_prompt: bool = False
    divergence: float | None = None  # KL from the kept odds to these, at a `Weighing`'s place


@dataclass(frozen=True)
class Note:
    """What an extension's token observer has to say of one token."""

    extension: str
    value: Any


@dataclass(frozen=True)
class Fault:
    """An extension failed. The request goes on without it."""

    extension: str
    cause: str


@dataclass(frozen=True)
class Repacked:
    pass


@dataclass(frozen=True)
class Capabilities:
    context: int
    can_batch: bool
    cache_type: str
    # What the template lets a user choose: on and off, or levels of effort.
    thinking: tuple[str, ...] = ()
    # What it cannot honour: the names of samplers, of `Generate`'s fields, and of worker hooks.
    lacks: tuple[str, ...] = ()
    own_samplers: tuple[str, ...] = ()  # extensions' settings that it honours without their hook
    slots: int = 1  # how many replies it can write at once
    template_sha256: str = ""  # of the model's own, where that is known
    vocabulary_size: int = 0  # 0 for a server, which cannot be weighed
    draft_problem: str = ""  # why `Load.draft` is not used


@dataclass(frozen=True)
class Checked:
    verdict: str  # sound, random or broken


@dataclass(frozen=True)
class Rendered:
    text: str
    prompt_tokens: int
    tokens: tuple[int, ...] = ()  # a server does not give them


@dataclass(frozen=True)
class Counted:
    tokens: tuple[int, ...]  # for each text


@dataclass(frozen=True)
class Tokenised:
    tokens: tuple[int, ...]


@dataclass(frozen=True)
class Spelt:
    text: str


@dataclass(frozen=True)
class Embedded:
    vectors: tuple[str, ...]  # little-endian float32, in base64
    prompt_tokens: int


@dataclass(frozen=True)
class Tended:
    pass


@dataclass(frozen=True)
class Done:
    finish_reason: str  # stop, length, tool_calls or cancelled
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    seed: int
    first_token_seconds: float
    tokens_per_second: float
    warnings: tuple[str, ...] = ()
    stopped_at: str = ""  # the request's stop string that ended it
    reasoning_tokens: int = 0  # of `completion_tokens`
    tokens: tuple[int, ...] = ()  # the reply's; a server does not give them
    drafted_tokens: int = 0  # that speculation guessed, and how many of those were right
    accepted_tokens: int = 0


@dataclass(frozen=True)
class Failure:
    message: str
    code: str
    param: str | None = None


Question = Render | Count | Tokenise | Spell | Embed
Tending = KeepCaches | WriteCaches | ForgetCaches
Request = Repack | Load | Check | Generate | Question | Tending | Threads | Cancel
Answer = Rendered | Counted | Tokenised | Spelt | Embedded
Final = Repacked | Capabilities | Checked | Answer | Tended | Done | Failure
Event = Progress | Accepted | Delta | ToolCall | Odds | Note | Fault | Final

_PARTS = Message | Sampling | Tool | Toolbox | Weighing | WorkerExtension
_KINDS = {kind.__name__: kind for kind in (Request | Event | _PARTS).__args__}


def well_formed(text: str) -> str:
    """JSON can carry half a surrogate pair, which no tokenizer or database takes."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def count_opening_system(messages: Sequence[Message]) -> int:
    others = (index for index, message in enumerate(messages) if message.role != "system")
    return next(others, len(messages))


def before_results(messages: Sequence[Message], index: int) -> int:
    """The place itself, or the call's if it is among that call's results."""
    while 0 < index < len(messages) and messages[index].role == "tool":
        index -= 1
    return index


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """Of the start that two texts, or two lists of tokens, have in common."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def encode(request_id: int, body: Request | Event) -> bytes:
    return _ENCODER.encode([request_id, body]).encode("ascii") + b"\n"


def decode(line: bytes) -> tuple[int, Any]:
    request_id, body = _DECODER.decode(line.decode())
    return request_id, body


def _tagged(value: Any) -> dict[str, Any]:
    """Receipts store a `Generate` in this form, so its parts' names and defaults never change."""
    kind: type = type(value)
    fields = {n: each for n, default in _defaults(kind) if (each := getattr(value, n)) != default}
    return {"$kind": kind.__name__, **fields}


@functools.cache
def _defaults(kind: type) -> list[tuple[str, Any]]:
    return [(item.name, item.default) for item in dataclasses.fields(kind)]


def _untagged(fields: dict[str, Any]) -> Any:
    if "$kind" not in fields:
        return fields
    kind = _KINDS[fields.pop("$kind")]
    return kind(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


_ENCODER, _DECODER = json.JSONEncoder(default=_tagged), json.JSONDecoder(object_hook=_untagged)
