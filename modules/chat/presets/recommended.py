"""The default preset: the sampler settings that a model's makers put in its files."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.server_dialect import dialect_of
from loaders.settings import Setting, declared, listed
from modules.chat.presets.orders import llama_cpp_order
from modules.chat.presets.preset import MAX_BYTES, Preset
from modules.files import read_at_most
from modules.library.gguf_header import read_gguf_header
from modules.library.inspection import Model
from modules.parsing import parse_document

RECOMMENDED, FALLBACK = "Recommended", "Balanced"
DESCRIPTION = f"What the model's makers recommend, or else {FALLBACK}."

# A model that states none of these has not said how to draw a token.
SHAPING = ("temperature", "top_k", "top_p", "min_p", "typical_p", "epsilon_cutoff", "eta_cutoff")
_PENALTIES = ("repetition_penalty", "presence_penalty", "frequency_penalty", "no_repeat_ngram_size")
_GGUF_PREFIX = "general.sampling."
_GGUF_NAMES = {
    "temp": "temperature",
    "penalty_repeat": "repetition_penalty",
    "penalty_last_n": "repetition_penalty_range",
    "mirostat": "mirostat_mode",
    "sequence": "sampler_priority",
}
_XTC = dict.fromkeys(("xtc_probability", "xtc_threshold"), Setting(float, "", 0, 1))


def recommended_preset(model: Model | None, fallback: Callable[[], Preset]) -> Preset:
    """Its notes say where the settings came from. It costs one `stat` unless a file has changed."""
    values: dict[str, Any] = {}
    notes: tuple[str, ...] = (f"No model is loaded, so these are the settings of {FALLBACK}.",)
    if model and model.facts.served:
        base, lacks = fallback(), dialect_of(model.facts.served.owner).lacks
        values = {name: value for name, value in base.values.items() if name not in lacks}
        notes = (f"These are the settings of {FALLBACK} that the server of {model.name} takes.",)
        return Preset(RECOMMENDED, values, DESCRIPTION, {}, notes, True, base.problem)
    if model:
        is_gguf = model.facts.format == "gguf"
        path = model.path if is_gguf else model.path / "generation_config.json"
        values, remarks = _stated(path, is_gguf, _version(path))
        source = f"in its {'GGUF metadata' if is_gguf else path.name}"
        if values.keys() & SHAPING:
            notes = (f"{model.name} states these settings {source}.", *remarks)
        elif values:
            notes = (f"{model.name} states only {listed([*values])} {source}.", *remarks)
            notes += (f"The rest is from {FALLBACK}.",)
        else:
            notes = (f"{model.name} states no settings {source}, so {FALLBACK} is used.", *remarks)
    base = Preset("") if values.keys() & SHAPING else fallback()
    return Preset(RECOMMENDED, base.values | values, DESCRIPTION, {}, notes, True, base.problem)


def _version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


@functools.lru_cache(16)
def _stated(path: Path, is_gguf: bool, version: object) -> tuple[dict[str, Any], list[str]]:
    """Never raises: a damaged file must not stop a chat."""
    if version is None:
        return {}, []
    try:
        stated, notes = _in_gguf(path) if is_gguf else _in_generation_config(path)
    except (LoadstoneError, OSError) as error:
        return {}, [f"That file cannot be read. {error}"]
    values = {}
    for name, setting in (declared(Sampling) | _XTC).items():
        try:
            if stated.get(name) is not None:
                values[name] = setting.parse(name, stated[name])
        except LoadstoneError as error:
            notes.append(f"One value was left out: {error}")
    return values, notes


def _in_generation_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Its lengths are left out: they are a demo's, and would cut replies short."""
    config = parse_document(read_at_most(path, MAX_BYTES))
    if not isinstance(config, dict):
        raise LoadstoneError("It is not a JSON object.")
    # Transformers is greedy without do_sample too, but most makers who omit it meant nothing.
    if str(config.get("do_sample")).lower() in ("false", "0"):
        stated = {name: config.get(name) for name in _PENALTIES} | {"temperature": 0}
        return stated, ["It turns do_sample off, which always takes the likeliest token."]
    stated = {name: config.get(name) for name in (*SHAPING, *_PENALTIES)}
    for name in ("epsilon_cutoff", "eta_cutoff"):
        if isinstance(share := stated[name], float):
            stated[name] = round(share * 10_000, 6)
    return stated, []


def _in_gguf(path: Path) -> tuple[dict[str, Any], list[str]]:
    stated: dict[str, Any] = {}
    for key, value in read_gguf_header(path).metadata.items():
        if (name := key.removeprefix(_GGUF_PREFIX)) != key:
            # As a float32, 0.6 is 0.60000002.
            stated[_GGUF_NAMES.get(name, name)] = f"{value:.6g}" if type(value) is float else value
    if "sampler_priority" in stated:
        stated["sampler_priority"] = llama_cpp_order(str(stated["sampler_priority"]).split(";"))
    window = str(stated.get("repetition_penalty_range"))
    if window == "0":  # llama.cpp's "off"; its "all" is -1
        stated |= {"repetition_penalty": None, "repetition_penalty_range": None}
    elif window == "-1":
        stated["repetition_penalty_range"] = 0
    return stated, []
