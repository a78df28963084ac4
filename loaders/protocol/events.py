"""What a worker tells the app. Every request ends in exactly one `Final` event."""

from dataclasses import dataclass
from typing import Any

from loaders.protocol.messages import ToolCall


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


Answer = Rendered | Counted | Tokenised | Spelt | Embedded
Final = Repacked | Capabilities | Checked | Answer | Tended | Done | Failure
Event = Progress | Accepted | Delta | ToolCall | Odds | Note | Fault | Final
