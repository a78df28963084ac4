"""The settings that say how a reply is drawn. Standard library only."""

import copy
import hashlib
import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from loaders.errors import LoadstoneError
from loaders.settings import Setting, listed

# text-generation-webui's names and order. dry and xtc come from an extension.
ORDER = (
    *("repetition_penalty", "presence_penalty", "frequency_penalty", "dry"),
    *("top_n_sigma", "temperature", "dynamic_temperature", "quadratic_sampling"),
    *("top_k", "top_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "tfs", "top_a", "min_p"),
    *("mirostat", "xtc", "no_repeat_ngram"),
)
CONSTRAINTS = ("json_schema", "regex", "grammar")
_TEMPERATURES = ("temperature", "dynamic_temperature", "quadratic_sampling")
_FOR_VARIETY = ORDER[ORDER.index("top_n_sigma") : ORDER.index("no_repeat_ngram")]
_NEVER_ON = ("adaptive_p", "encoder_repetition_penalty")  # in that app's orders, but not ours

_Repetition = partial(Setting, group="Repetition")
_Temperature = partial(Setting, group="Temperature")
_CutOff = partial(Setting, group="Cut-offs")
_Mirostat = partial(Setting, group="Mirostat")
_Tokens = partial(Setting, group="Tokens")
_Constraint = partial(Setting, group="Constraints")


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn. The defaults are neutral: they leave the model's odds as they are."""

    temperature: float = Setting(
        float, "Higher is more varied. 0 always takes the likeliest token.", 0, 100, ("temp",)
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

    repetition_penalty_range: int = _Repetition(
        int, "How many recent tokens the penalties look at. 0 is all.", 0
    ).field(1024)
    presence_penalty: float = _Repetition(
        float, "Subtracted once from each token that the reply has used.", -100, 100
    ).field(0.0)
    frequency_penalty: float = _Repetition(
        float, "Subtracted from a token each time that the reply has used it.", -100, 100
    ).field(0.0)
    no_repeat_ngram_size: int = _Repetition(
        int, "No run of this many tokens may come twice. 0 is off.", 0, 100
    ).field(0)

    temperature_last: bool = _Temperature(
        bool, "Apply temperature and smoothing after the other samplers."
    ).field(False)
    dynamic_temperature: bool = _Temperature(
        bool, "In place of temperature, use a higher one the less sure the model is."
    ).field(False)
    dynatemp_low: float = _Temperature(
        float, "The dynamic temperature when the model is sure.", 0, 100
    ).field(1.0)
    dynatemp_high: float = _Temperature(
        float, "The dynamic temperature when all tokens are alike.", 0, 100
    ).field(1.0)
    dynatemp_exponent: float = _Temperature(
        float, "Above 1, the dynamic temperature stays low for longer.", 0, 100, ("dynatemp_exp",)
    ).field(1.0)
    smoothing_factor: float = _Temperature(
        float, "Evens out the likeliest tokens and lowers the rest. 0 is off.", 0, 100
    ).field(0.0)
    smoothing_curve: float = _Temperature(
        float, "Above 1, smoothing lowers unlikely tokens more steeply.", 0, 100
    ).field(1.0)

    top_n_sigma: float = _CutOff(
        float,
        "Keep logits within this many standard deviations of the best. 0 or -1 is off.",
        -1,
        100,
        ("top_nsigma",),
    ).field(0.0)
    typical_p: float = _CutOff(
        float,
        "Keep the most typical tokens that add up to this probability.",
        0,
        1,
        ("typical", "typ_p"),
    ).field(1.0)
    tfs: float = _CutOff(
        float, "Tail-free: lower cuts more of the flat tail of unlikely tokens.", 0, 1, ("tfs_z",)
    ).field(1.0)
    top_a: float = _CutOff(
        float, "Drop tokens less likely than this times the square of the likeliest.", 0, 1
    ).field(0.0)
    epsilon_cutoff: float = _CutOff(
        float, "Drop tokens less likely than this many ten-thousandths.", 0, 10_000
    ).field(0.0)
    eta_cutoff: float = _CutOff(
        float, "As epsilon_cutoff, but it cuts less when the model is unsure.", 0, 10_000
    ).field(0.0)

    mirostat_mode: int = _Mirostat(
        int,
        "Version 1 or 2 keeps the text's surprise near a target. 0 is off.",
        0,
        2,
        ("mirostat",),
    ).field(0)
    mirostat_tau: float = _Mirostat(
        float, "The target, in bits a token.", 0, 100, ("mirostat_ent",)
    ).field(5.0)
    mirostat_eta: float = _Mirostat(
        float, "How fast Mirostat corrects itself.", 0, 1, ("mirostat_lr",)
    ).field(0.1)

    logit_bias: dict[str, float] = _Tokens(  # noqa: RUF009 (each gets a copy)
        dict, "Added to these tokens' logits. -100 all but bans one.", -100, 100
    ).field({})
    banned_tokens: tuple[int, ...] = _Tokens(
        set, "These tokens are never chosen.", aliases=("custom_token_bans",)
    ).field(())
    ban_eos_token: bool = _Tokens(
        bool, "The model cannot end the reply itself.", aliases=("ignore_eos",)
    ).field(False)

    json_schema: str = _Constraint(
        str, "The answer is JSON that fits this schema.", syntax="json"
    ).field("")
    regex: str = _Constraint(str, "The whole answer matches this regular expression.").field("")
    grammar: str = _Constraint(
        str, "The answer follows this GBNF grammar.", aliases=("grammar_string",)
    ).field("")

    sampler_priority: tuple[str, ...] = Setting(
        tuple,
        "The order of the samplers. One that is left out keeps its usual place.",
        group="Order",
        syntax="names",
    ).field(())

    # The settings of extensions' samplers, by name. Only those that were set.
    extra: dict[str, Any] = field(default_factory=dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Sampling":
        """Each extension gets a copy for each reply, and only these two fields can be changed."""
        extra = copy.deepcopy(self.extra, memo) if self.extra else {}
        return self.but(logit_bias=dict(self.logit_bias), extra=extra)

    def but(self, **changes: Any) -> "Sampling":
        """As `dataclasses.replace`, which is ten times slower with so many fields."""
        own = object.__new__(Sampling)
        vars(own).update(vars(self), **changes)
        return own


def sampler_order(settings: Sampling, extension_samplers: Iterable[str] = ()) -> list[str]:
    """The names in the order that they run. At temperature 0, none that only shapes the draw.

    Those that `sampler_priority` names trade places among themselves, and the others stay put.
    """
    usual, after_penalties = list(ORDER), ORDER.index("top_n_sigma")
    new = dict.fromkeys(name for name in extension_samplers if name not in ORDER)
    usual[after_penalties:after_penalties] = new
    chosen = [name for name in dict.fromkeys(settings.sampler_priority) if name in usual]
    in_turn = iter(chosen)
    order = [next(in_turn) if name in chosen else name for name in usual]
    if settings.temperature_last:
        order = [*(name for name in order if name not in _TEMPERATURES), *_TEMPERATURES]
    return [name for name in order if settings.temperature or name not in _FOR_VARIETY]


def check_sampling(settings: Sampling, extension_samplers: Iterable[str] = ()) -> None:
    """Refuses what no model could honour. Extensions' samplers count whether on or off."""
    known = sampler_order(Sampling(), extension_samplers)
    if unknown := [name for name in settings.sampler_priority if name not in (*known, *_NEVER_ON)]:
        message = f"sampler_priority has {listed(unknown)}. The samplers are {listed(known)}."
        raise LoadstoneError(message, "invalid_request", "sampler_priority")
    constraint_of(settings)


def seed_for(settings: Sampling) -> int:
    """The one that is set, or else a new one."""
    return secrets.randbits(32) if settings.seed is None or settings.seed < 0 else settings.seed


def derived_seed(seed: int, number: int) -> int:
    """For one of several replies. Not a sum, or neighbouring seeds would share their replies."""
    return int.from_bytes(hashlib.sha256(f"{seed} {number}".encode()).digest()[:4], "big")


def constraint_of(settings: Sampling) -> str | None:
    """The name of the constraint that is set."""
    names = [name for name in CONSTRAINTS if getattr(settings, name)]
    if len(names) > 1:
        message = f"{listed(names)} are set, but an answer can follow only one. Keep one."
        raise LoadstoneError(message, "invalid_request", names[0])
    return names[0] if names else None
