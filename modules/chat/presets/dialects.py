"""Restates a preset of text-generation-webui or SillyTavern, so that it samples as it did there."""

import re
from collections.abc import Mapping
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import ORDER
from loaders.settings import Setting, parsed
from modules.chat.presets.orders import novelai_order, restate_order, sampler_names

Stated = dict[str, Any]

RENAMED = {
    "rep_pen": "repetition_penalty",
    "rep_pen_range": "repetition_penalty_range",
    "repeat_last_n": "repetition_penalty_range",
    "freq_pen": "frequency_penalty",
    "presence_pen": "presence_penalty",
    "min_temp": "dynatemp_low",
    "max_temp": "dynatemp_high",
    "tail_free_sampling": "tfs",
    "nsigma": "top_n_sigma",
    "dry_penalty_last_n": "dry_range",
    "genamt": "max_tokens",  # and max_length is the size of the context
    "openai_max_tokens": "max_tokens",
}
_OLDEST = ("do_sample", "temperature", "top_p", "top_k", "typical_p", "repetition_penalty")
_ONLY_NOVELAI = {"repetition_penalty_frequency", "repetition_penalty_presence", "phrase_rep_pen"}
_NOVELAI_ORDER = [1, 5, 0, 2, 3, 4]  # SillyTavern's, for a preset that has none
_ASSIGNMENT = re.compile(r"(\w+)\s*=([^,]*+)[\s,]*")
_TOKEN_IDS = re.compile(r"\[[\d\s,]*\]")
_NUMBER, _SWITCH = Setting(float, ""), Setting(bool, "")


def from_key_value_lines(text: str) -> Stated | None:
    """The first presets were Python arguments. What they left out had other defaults."""
    lines = [line.strip() for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    pairs = [(found[1], found[2].strip()) for found in map(_ASSIGNMENT.fullmatch, lines) if found]
    if len(pairs) * 2 <= len(lines) or not any(key in _OLDEST for key, _ in pairs):
        return None
    if odd := [line for line in lines if not _ASSIGNMENT.fullmatch(line)]:
        raise LoadstoneError(f"The line of {odd[0].split('=')[0][:20]!r} is not `setting=value`.")
    # As in max_new_tokens=tokens, which named a slider.
    stated = {k: v for k, v in pairs if not v.isidentifier() or v.lower() in ("true", "false")}
    return {"top_k": 50, "repetition_penalty_range": 0} | stated


def translate(document: Stated, settings: Mapping[str, Setting]) -> tuple[Stated, list[str]]:
    """Gives our settings, parsed, and whatever has no counterpart as it was. And some notes."""
    stated = {RENAMED.get(key, key): value for key, value in document.items() if value != ""}
    is_tavern = bool(document.keys() & {"temp", "rep_pen", "sampler_order"})
    notes = _token_lists(stated) if is_tavern else []
    if is_tavern and document.keys() & {"do_sample", "temperature_last"}:  # so not for Kobold
        stated.setdefault("sampler_priority", ORDER)
    if document.keys() & _ONLY_NOVELAI or {"order", "tail_free_sampling"} <= document.keys():
        notes += _novelai(stated)
    _dynamic_temperature(stated, is_tavern)
    for name in ("repetition_penalty_range", "dry_range"):
        if _NUMBER.parse(name, stated.get(name, 0)) < 0:
            stated[name] = 0
    if _NUMBER.parse("max_tokens", stated.get("max_tokens", 1)) <= 0:
        del stated["max_tokens"]
    if _NUMBER.parse("seed", stated.get("seed", 0)) < 0:
        del stated["seed"]
    if not _SWITCH.parse("do_sample", stated.pop("do_sample", True)):
        stated |= {"temperature": 0, "dynamic_temperature": False}
    stated |= parsed(settings, stated)
    if stated.get("dry_multiplier") and not is_tavern:  # it shared the other penalties' range
        stated.setdefault("dry_range", stated.get("repetition_penalty_range", 1024))
    for name, setting in settings.items():
        for alias in setting.aliases:
            stated.pop(alias, None)
        if name in stated and stated[name] == setting.default and name != "temperature":
            del stated[name]
    if is_tavern and "json_schema" in stated and stated.pop("grammar", ""):
        notes.append("Its grammar was ignored, since it has a JSON schema too.")
    return stated, notes + restate_order(stated, sampler_names(settings), is_tavern)


def _dynamic_temperature(stated: Stated, is_tavern: bool) -> None:
    """SillyTavern's `dynatemp` is a switch. The other two forms lasted a day in January 2024."""
    temperature = _NUMBER.parse("temperature", stated.get("temperature", stated.get("temp", 1)))
    spread = stated.pop("dynatemp", 0)
    if "dynamic_temperature_low" in stated:
        low = stated.pop("dynamic_temperature_low")
        stated |= {"dynatemp_low": low, "dynatemp_high": temperature}
    elif "dynatemp_low" in stated or str(spread).lower() in ("true", "false"):
        stated.setdefault("dynamic_temperature", spread)
        if not _SWITCH.parse("dynatemp", stated["dynamic_temperature"]) and is_tavern:
            stated |= {"dynatemp_low": 1, "dynatemp_high": 1}  # its idle defaults are not ours
    elif spread := _NUMBER.parse("dynatemp", spread):
        low, high = max(0, round(temperature - spread, 6)), round(temperature + spread, 6)
        stated |= {"dynamic_temperature": True, "dynatemp_low": low, "dynatemp_high": high}
    is_on = _SWITCH.parse("dynamic_temperature", stated.get("dynamic_temperature", False))
    if is_on and not temperature:
        stated["temperature"] = 1  # it was not in use, and 0 would be greedy


def _token_lists(stated: Stated) -> list[str]:
    """SillyTavern names tokens by lists of ids, or by text that only its tokenizer could split."""
    with_text = []
    if isinstance(bans := stated.get("banned_tokens"), str):
        lines = [line.strip() for line in bans.splitlines() if line.strip()]
        stated["banned_tokens"] = [token for line in lines for token in _token_ids(line)]
        with_text += [] if all(map(_TOKEN_IDS.fullmatch, lines)) else ["banned_tokens"]
    entries = stated.get("logit_bias")
    if isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries):
        biases = {str(entry.get("text") or "[]").strip(): entry.get("value") for entry in entries}
        stated["logit_bias"] = {t: bias for text, bias in biases.items() for t in _token_ids(text)}
        with_text += [] if all(map(_TOKEN_IDS.fullmatch, biases)) else ["logit_bias"]
    return [f"The words in {name} were ignored: it takes only token ids." for name in with_text]


def _token_ids(text: str) -> list[str]:
    return re.findall(r"\d+", text) if _TOKEN_IDS.fullmatch(text) else []


def _novelai(stated: Stated) -> list[str]:
    """Only the samplers in its order run, and its penalties have a scale of their own."""
    order, off = novelai_order(stated.pop("order", _NOVELAI_ORDER))
    for name in (*off, "repetition_penalty", "repetition_penalty_range"):
        stated.pop(name, None)
    stated |= {"sampler_priority": order, "mirostat_mode": 2 * ("mirostat" in order)}
    return ["NovelAI's repetition_penalty was ignored, since its scale is not ours."]
