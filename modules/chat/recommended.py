"""The sampler settings that a model's makers put in its files."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.settings import Setting, declared
from modules.chat.preset_orders import llama_cpp_order
from modules.files import parse_document
from modules.library.gguf_header import read_gguf_header
from modules.library.inspection import Model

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


@dataclass(frozen=True)
class Recommendation:
    values: dict[str, Any]
    source: str  # where it was looked for
    notes: tuple[str, ...] = ()

    @property
    def is_complete(self) -> bool:
        return any(name in self.values for name in SHAPING)


def recommendation(model: Model) -> Recommendation:
    """Never raises, and costs one `stat` unless the file has changed."""
    is_gguf = model.facts.format == "gguf"
    path = model.path if is_gguf else model.path / "generation_config.json"
    source = "GGUF metadata" if is_gguf else path.name
    try:
        status = path.stat()
    except OSError:
        return Recommendation({}, source)
    return _read(path, is_gguf, source, (status.st_mtime_ns, status.st_size))


@functools.lru_cache(16)
def _read(path: Path, is_gguf: bool, source: str, _version: object) -> Recommendation:
    try:
        stated, notes = _in_gguf(path) if is_gguf else _in_generation_config(path)
    except (LoadstoneError, OSError) as error:
        return Recommendation({}, source, (f"That cannot be read. {error}",))
    values = {}
    for name, setting in (declared(Sampling) | _XTC).items():
        try:
            if stated.get(name) is not None:
                values[name] = setting.parse(name, stated[name])
        except LoadstoneError as error:
            notes.append(f"One value was left out: {error}")
    return Recommendation(values, source, tuple(notes))


def _in_generation_config(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Its lengths are left out: they are a demo's, and would cut replies short."""
    config = parse_document(path.read_bytes())
    if not isinstance(config, dict):
        raise LoadstoneError("It is not a JSON object.")
    # Transformers is greedy without do_sample too, but most makers who omit it meant nothing.
    if str(config.get("do_sample")).lower() in ("false", "0"):
        stated = {name: config.get(name) for name in _PENALTIES} | {"temperature": 0}
        return stated, ["It turns do_sample off, which always takes the likeliest token."]
    stated = {name: config.get(name) for name in (*SHAPING, *_PENALTIES)}
    for name in ("epsilon_cutoff", "eta_cutoff"):
        if isinstance(stated[name], float):
            stated[name] = round(stated[name] * 10_000, 6)
    return stated, []


def _in_gguf(path: Path) -> tuple[dict[str, Any], list[str]]:
    stated: dict[str, Any] = {}
    for key, value in read_gguf_header(path).metadata.items():
        if (name := key.removeprefix(_GGUF_PREFIX)) != key:
            # As a float32, 0.6 is 0.60000002.
            stated[_GGUF_NAMES.get(name, name)] = f"{value:.6g}" if type(value) is float else value
    if "sampler_priority" in stated:
        stated["sampler_priority"] = llama_cpp_order(str(stated["sampler_priority"]).split(";"))
    if stated.get("repetition_penalty_range") == 0:  # llama.cpp's "off"; its "all" is -1
        stated |= {"repetition_penalty": None, "repetition_penalty_range": None}
    elif stated.get("repetition_penalty_range") == -1:
        stated["repetition_penalty_range"] = 0
    return stated, []
