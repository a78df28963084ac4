"""What the app asks of a worker."""

from dataclasses import dataclass, field
from typing import Any

from loaders.protocol.messages import Message, Toolbox
from loaders.sampling import Sampling

CHECK_SENTENCE = "One day a little girl went to the shop to buy some bread and milk. "
UNTYPED = "\ufdd1"  # a noncharacter, for the text to come in a request that `is_ahead`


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


Question = Render | Count | Tokenise | Spell | Embed
Tending = KeepCaches | WriteCaches | ForgetCaches
Request = Repack | Load | Check | Generate | Question | Tending | Threads | Cancel
