"""What one kind of server makes of the OpenAI API. Standard library only.

A loader's folder that has a `dialect.py` offers its `DIALECT` to remote models too.
"""

import importlib
import importlib.util
import json
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from loaders import engines
from loaders.sampling import Sampling
from loaders.settings import declared, listed

# They run beside the logits, which a server keeps to itself.
WORKER_HOOKS = (
    *("logits_processor", "samplers", "stop_condition", "token_observer", "pin_prefix"),
    *("choose_eviction", "cut_chat", "cache_used", "cache_codec"),
)

FIELDS_FOR_PEOPLE = {
    "prefill": "continue a reply",
    "role": "write your turn",
    "template": "take another chat template",
    "thinking": "turn thinking on or off",
    "reasoning_limit": "limit its reasoning",
    "prompt_odds": "give the odds of a prompt's tokens",
}

Fields = Mapping[str, Any]
# A field that takes the value as it is, or a function that gives the fields to send. That may raise
# a `LoadstoneError` for a value out of the server's range. Objects under one name are merged.
Sent = str | Callable[[Sampling], Fields]


@dataclass(frozen=True)
class Route:
    """A POST of `{"model": ..., asks: ..., **fixed}`, whose result is the field `answers`."""

    path: str  # from the server's root, not from /v1
    asks: str
    answers: str
    fixed: Fields = field(default_factory=dict)


@dataclass(frozen=True)
class ServerDialect:
    name: str  # for people
    owner: str  # the `owned_by` of its /v1/models, by which it is recognised
    # By our names, extensions' among them. Each is always sent; it lacks all that are not here.
    samplers: Mapping[str, Sent]
    health: str = "/v1/models"
    about: str = ""  # a route that states its context and its slots
    tokenise: Route | None = None  # a text to its ids, with no BOS
    # Added to that request, these give the ids that the server makes of a prompt.
    with_bos: Fields = field(default_factory=lambda: {"add_special_tokens": True})
    spell: Route | None = None  # ids to their text
    render: Route | None = None  # messages to their prompt: its text, or its ids
    continues: Fields | None = None  # these make the model go on from the last message
    continues_user: bool = False  # even if that is the user's
    template_values: str = ""  # the field for a template's variables, such as enable_thinking
    echoes_odds: bool = False  # `echo` with `logprobs` gives the odds of a prompt's tokens
    parts_reasoning: bool = False  # it always gives reasoning in a field of its own

    @property
    def own_samplers(self) -> tuple[str, ...]:
        """The settings of extensions' samplers that it has itself."""
        ours = declared(Sampling)
        return tuple(name for name in self.samplers if name not in ours)

    @cached_property
    def lacks(self) -> tuple[str, ...]:
        """For `Capabilities.lacks`."""
        has = {
            "prefill": self.continues is not None,
            "role": self.continues_user or (self.render and self.spell),
            "template": False,  # a server would run it outside our sandbox
            "thinking": self.template_values,
            "reasoning_limit": False,
            "prompt_odds": self.echoes_odds,
            "tokenise": self.tokenise,
            "spell": self.spell,
            "render": self.render,
        }
        samplers = (name for name in declared(Sampling) if name not in self.samplers)
        return (*samplers, *(name for name in has if not has[name]), *WORKER_HOOKS)

    @property
    def shortcomings(self) -> tuple[str, ...]:
        """All that it lacks, for a plan's reasons."""
        samplers = [name for name in self.lacks if name in declared(Sampling)]
        fields = [words for name, words in FIELDS_FOR_PEOPLE.items() if name in self.lacks]
        spared = ", though it has DRY and XTC itself" if "dry_multiplier" in self.samplers else ""
        sentences = [
            samplers and f"It cannot honour {listed(samplers, 'or')}.",
            fields and f"It cannot {listed(fields, 'or')}.",
            f"Extensions' samplers and other worker hooks do not run on it{spared}.",
            not self.tokenise and "Token counts are estimates, until a reply gives its own.",
        ]
        return tuple(each for each in sentences if isinstance(each, str))


def as_response_format(settings: Sampling) -> Fields:
    if not settings.json_schema:
        return {}
    schema = {"name": "answer", "schema": json.loads(settings.json_schema)}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


def bans_as_bias(settings: Sampling) -> Fields:
    return {"logit_bias": {str(token): -100 for token in settings.banned_tokens}}


def same_names(*names: str) -> dict[str, Sent]:
    return {name: name for name in names}


OPENAI = ServerDialect(
    "an OpenAI-compatible server",
    owner="",
    samplers={
        **same_names("temperature", "top_p", "seed", "max_tokens", "stop"),
        **same_names("presence_penalty", "frequency_penalty", "logit_bias"),
        "banned_tokens": bans_as_bias,
        "json_schema": as_response_format,
    },
)


@cache
def dialect_of(owner: str) -> ServerDialect:
    return next((each for each in find_dialects() if each.owner == owner), OPENAI)


def find_dialects() -> list[ServerDialect]:
    folders = (each.name for each in pkgutil.iter_modules(engines.__path__) if each.ispkg)
    modules = (f"{engines.__name__}.{folder}.dialect" for folder in folders)
    return [
        importlib.import_module(module).DIALECT
        for module in modules
        if importlib.util.find_spec(module)
    ]
