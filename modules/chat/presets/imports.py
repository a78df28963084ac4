"""Tells a preset from other files of settings, and says what an import leaves behind."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePath
from typing import Any

from loaders.errors import LoadstoneError
from loaders.settings import Setting, listed
from modules.chat.presets.dialects import RENAMED, from_key_value_lines
from modules.chat.presets.preset import (
    MARK,
    MAX_BYTES,
    Preset,
    read_document,
    read_preset,
    spellings,
)
from modules.files import decode_text

MOST_LISTED = 200
SUFFIXES = (".yaml", ".yml", ".json", ".txt", ".settings")  # SillyTavern's had the last in 2023

# What other apps' samplers do and ours do not, each with the values at which it does nothing.
_MISSING: dict[str, tuple[float, ...]] = {
    **dict.fromkeys(("num_beams", "guidance_scale", "n"), (0, 1)),
    **dict.fromkeys(("encoder_repetition_penalty", "encoder_rep_pen", "length_penalty"), (1,)),
    **dict.fromkeys(("rep_pen_slope", "repetition_penalty_slope", "min_length"), (0, 1)),
    **dict.fromkeys(("penalty_alpha", "adaptive_target", "rep_pen_decay", "skew"), (0,)),
    **dict.fromkeys(("repetition_penalty_frequency", "repetition_penalty_presence"), (0,)),
    **dict.fromkeys(("early_stopping", "ignore_eos_token", "math1_quad"), (0,)),
    **dict.fromkeys(("add_bos_token", "skip_special_tokens"), (1,)),
    **dict.fromkeys(("prompts", "assistant_prefill", "negative_prompt", "phrase_rep_pen"), ()),
}
# Models, API requests and apps' own settings name samplers too.
_NOT_IN_A_PRESET = {
    *("model_type", "architectures", "transformers_version", "bos_token_id", "eos_token_id"),
    *("messages", "prompt", "default_extensions", "dark_theme", "chat_style", "mode", "character"),
    *("instruction_template", "truncation_length", "main_api"),
}
_IN_ANY_FILE = {"temperature", "temp", "seed", "stop", "max_tokens", "regex", "grammar"}


def preset_in(data: bytes, file_name: str, settings: Mapping[str, Setting]) -> Preset | None:
    """None if the file is something else. Its notes name the keys that were ignored."""
    path = PurePath(file_name)
    if len(data) > MAX_BYTES or path.suffix.lower() not in SUFFIXES:
        return None
    try:
        document = read_document(data)
    except LoadstoneError:
        if path.suffix.lower() == ".txt" and not from_key_value_lines(decode_text(data)):
            return None  # prose
        raise
    notes: list[str] = []
    if isinstance(document, dict) and isinstance(document.get("preset"), dict):
        # SillyTavern's "master export"
        notes = [f"Only its samplers were taken, of {listed(list(map(str, document)))}."]
        document = document["preset"]
    if not isinstance(document, dict) or not _is_preset(document, settings):
        return None
    preset = read_preset(path.stem, document, settings)
    notes += preset.notes
    if MARK in document:
        return replace(preset, notes=(*notes, *unused_notes(preset)))
    felt = [key for key, value in preset.unused.items() if _is_felt(key, value)]
    if felt:
        notes.insert(0, f"Replies may differ, since the import ignored {_some(felt)}.")
    if rest := [key for key in preset.unused if key not in felt]:
        notes.append(f"The import {'also ' if felt else ''}ignored {_some(rest)}.")
    return replace(preset, unused={}, notes=tuple(notes))


def unused_notes(preset: Preset) -> list[str]:
    """For a preset that keeps them: an extension may come back, or a key be misspelt."""
    keys = [
        key for key, value in preset.unused.items() if key not in _MISSING or _is_felt(key, value)
    ]
    return [f"No sampler here has {_some(keys, 'or')}, so that does nothing."] if keys else []


def _is_preset(document: dict[Any, Any], settings: Mapping[str, Setting]) -> bool:
    if MARK in document and isinstance(document[MARK], (int, str)):
        return True
    if "rep_pen" in document and "main_api" not in document:
        return True  # SillyTavern's older presets hold much else
    if document.keys() & _NOT_IN_A_PRESET:
        return False
    known = document.keys() & {*spellings(settings), *RENAMED, "do_sample", "dynatemp"}
    known |= document.keys() & {"num_beams", "penalty_alpha", "adaptive_target"}
    if known - _IN_ANY_FILE or (known and len(known) == len(document)):
        return True
    return 0 <= _number(document.get("temperature", document.get("temp"))) <= 2  # not the weather


def _is_felt(key: str, value: Any) -> bool:
    return key in _MISSING and value not in ("", [], {}) and _number(value) not in _MISSING[key]


def _number(value: Any) -> float:
    try:
        return float({"true": 1, "false": 0}.get(str(value).lower(), value))
    except (TypeError, ValueError, OverflowError):
        return float("nan")


def _some(keys: list[str], joiner: str = "and") -> str:
    more = [f"{len(keys) - MOST_LISTED} more"] if len(keys) > MOST_LISTED else []
    return listed([*(key[:40] for key in keys[:MOST_LISTED]), *more], joiner)
