"""Turns other apps' orders of samplers into our `sampler_priority`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from loaders.sampling import ORDER, Sampling
from loaders.settings import Setting, declared

_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty")
_HEAT = ("temperature", "dynamic_temperature", "quadratic_sampling")
# What each name or number stands for. The first two are in the order that they have by default.
_LLAMA_CPP = {
    "penalties": _PENALTIES,
    "dry": ("dry",),
    "top_n_sigma": ("top_n_sigma",),
    "top_k": ("top_k",),
    "tfs_z": ("tfs",),
    "typ_p": ("typical_p",),
    "typical_p": ("typical_p",),
    "top_p": ("top_p",),
    "min_p": ("min_p",),
    "xtc": ("xtc",),
    "temperature": _HEAT,
}
_KOBOLD = {
    "6": _PENALTIES,
    "0": ("top_k",),
    "1": ("top_a",),
    "3": ("tfs",),
    "4": ("typical_p",),
    "2": ("top_p", "min_p"),
    "5": _HEAT,
}
_NOVELAI = {
    "0": _HEAT, "1": ("top_k",), "2": ("top_p",), "3": ("tfs",), "4": ("top_a",),
    "5": ("typical_p",), "8": ("mirostat",), "10": ("min_p",),
}  # fmt: skip
# The setting that turns a sampler on, where it has another name.
_SWITCHES = {
    "dry": "dry_multiplier",
    "xtc": "xtc_probability",
    "mirostat": "mirostat_mode",
    "no_repeat_ngram": "no_repeat_ngram_size",
    "quadratic_sampling": "smoothing_factor",
}
_NAMES = Setting(tuple, "", syntax="names")


def sampler_names(settings: Mapping[str, Setting]) -> set[str]:
    """An extension's settings are grouped under the name of their sampler."""
    own = declared(Sampling)
    return {*ORDER, *(each.group for name, each in settings.items() if name not in own)}


def restate_order(stated: dict[str, Any], samplers: set[str], is_tavern: bool) -> list[str]:
    """Leaves one order in `stated`, or none if ours does the same. Gives notes on its choice."""
    active = [name for name in ORDER if _SWITCHES.get(name, name) in stated]
    order = [name for name in stated.pop("sampler_priority", ()) if name in samplers]
    if not is_tavern:  # a sampler that the list leaves out runs first
        order = [name for name in active if order and name not in order] + order
        if _differ(order, ORDER, ORDER) or set(order) - set(ORDER):
            stated["sampler_priority"] = tuple(order)
        return []
    # SillyTavern keeps an order for each of three backends, and does not say which was in use.
    others = {
        key: (_expanded(table, _names(key, stated.pop(key))), _expanded(table, table))
        for key, table in (("samplers", _LLAMA_CPP), ("sampler_order", _KOBOLD))
        if key in stated
    }
    changed = [key for key, (own, usual) in others.items() if _differ(own, usual, active)]
    taken = next(iter(changed if order else others), None)
    notes = []
    if taken and not _differ(order, ORDER, active):
        was_last = stated.pop("temperature_last", False)
        if order and (was_last or _differ(others[taken][0], ORDER, active)):
            notes = [
                f"Of its orders of samplers, {taken} was taken: it is the one that was changed."
            ]
        order = others[taken][0]
    if _differ(order, ORDER, active):
        stated["sampler_priority"] = tuple(order)
    return notes


def llama_cpp_order(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(_expanded(_LLAMA_CPP, names))


def novelai_order(numbers: Any) -> tuple[list[str], list[str]]:
    """The samplers that run, and those that do not."""
    order = _expanded(_NOVELAI, _names("order", numbers))
    return order, [name for name in _expanded(_NOVELAI, _NOVELAI) if name not in order]


def _names(key: str, value: Any) -> list[str]:
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    names: Any = _NAMES.parse(key, text.strip("[]").replace('"', ""))
    return [name.removesuffix(".0") for name in names]


def _expanded(table: dict[str, Any], names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(sampler for name in names for sampler in table.get(name, ())))


def _differ(one: Sequence[str], other: Sequence[str], among: Sequence[str]) -> bool:
    shared = set(one) & set(other) & set(among)
    return [name for name in one if name in shared] != [name for name in other if name in shared]
