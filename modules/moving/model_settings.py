"""Uses text-generation-webui's models where they are, with what `config-user.yaml` says of them."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.hardware import Hardware
from loaders.settings import listed
from modules.characters.gallery import Imported
from modules.characters.patterns import Patterns
from modules.characters.values import as_flag, as_number, as_text, bad_file, plain, some
from modules.files import read_at_most
from modules.library.catalog import Library
from modules.library.inspection import Model
from modules.moving.outcome import Outcome, Skipped
from modules.parsing import parse_document
from modules.planning.options import COMMON, Options, find_loader, parse_options
from modules.serving.advisor import Advisor

FILE_NAME = "config-user.yaml"
MAX_BYTES = 4 * 2**20

_RENAMED = {
    **dict.fromkeys(("max_seq_len", "n_ctx", "ctx_size"), "ctx_size"),
    **dict.fromkeys(("n_gpu_layers", "gpu_layers"), "gpu_layers"),
    **{name: name for name in ("loader", "cache_type", "gpu_split", "threads")},
    **{name: name for name in ("alpha_value", "compress_pos_emb", "rope_freq_base")},
}
_SWITCHES = {
    "cache_8bit": ("cache_type", "q8"),
    "cache_4bit": ("cache_type", "q4"),
    "cpu": ("gpu_layers", 0),
    "load_in_8bit": ("quantise", "8bit"),
    "load_in_4bit": ("quantise", "4bit"),
    "bf16": ("dtype", "bfloat16"),
    "no_flash_attn": ("flash_attention", "off"),
    "autosplit": ("autosplit", "on"),
    "cpu_moe": ("cpu_experts", 10_000),
}
_CACHE_TYPES = {"fp16": "f16", "q8_0": "q8", "q4_0": "q4"}
# It saves every control, touched or not. At these values they choose nothing.
_UNCHOSEN = {"gpu_layers": -1, "alpha_value": 1, "compress_pos_emb": 1}
# For a while it saved every loader's controls, though only those of the model's own acted.
_ONLY_FOR_GGUF, _NOT_FOR_GGUF = ("n_ctx", "n_gpu_layers"), ("max_seq_len",)
_NEVER_TAKEN = ("trust_remote_code", "extra_flags")


@dataclass(frozen=True)
class ModelMover:
    advisor: Callable[[], Advisor]  # which takes a while to make, and most imports need none
    probe: Callable[[], Hardware]
    add_folder: Callable[[str], None]
    library: Callable[[], Library]

    def bring(self, folder: Path, outcome: Outcome) -> None:
        if not os.path.isdir(folder):
            raise bad_file("There is no such folder of models.")
        folder = Path(os.path.realpath(folder))
        if str(folder) in outcome.model_folders:
            return
        library = Library([folder])
        if library.paths():
            self.add_folder(str(folder))
            outcome.model_folders.append(str(folder))
        else:  # the settings came alone, or their models have been moved here
            library = self.library()
        try:
            entries = _entries(folder / FILE_NAME)
        except (LoadstoneError, OSError) as error:
            outcome.skipped.append(Skipped(str(folder / FILE_NAME), str(error)))
            return
        unused, probe, patterns = dict(entries), cache(self.probe), Patterns()
        for model in library.scan() if entries else ():
            names = [model.path.name]
            if model.path.is_relative_to(folder):
                names.append(model.path.relative_to(folder).as_posix())
            theirs: dict[str, Any] = {}
            for key in (key for key in entries if _names(key, names, patterns)):
                theirs |= entries[key]
                unused.pop(key, None)
            if theirs and isinstance(model, Model):
                self._save(model, theirs, probe(), outcome)
        if unused:
            absent = some([repr(key.removesuffix("$")[:80]) for key in unused])
            outcome.remarks.append(
                f"{FILE_NAME} has settings for {absent}: no such model is there."
            )

    def _save(self, model: Model, theirs: dict[str, Any], on: Hardware, outcome: Outcome) -> None:
        advisor, path = self.advisor(), str(model.path)
        options, notes = _workable(advisor, model, on, dict(_as_ours(_in_force(theirs, model))))
        for key in filter(theirs.get, _NEVER_TAKEN):
            notes.append(f"{key} is never imported, since it can run code.")
        known = {*_RENAMED, *_SWITCHES, *_NEVER_TAKEN}
        if rest := [key[:40] for key in theirs if key not in known and _is_set(theirs[key])]:
            notes.append(f"The import ignored {listed(rest)}.")
        if (saved := advisor.saved_settings.get(path)) is not None:
            outcome.add(Imported("model-settings", path, model.name, is_new=False))
            if saved != plain(options):
                outcome.remarks.append(f"{model.name}: The settings saved for it here were kept.")
        elif options:
            advisor.save(model, options)
            outcome.add(Imported("model-settings", path, model.name, tuple(notes)))
        else:
            outcome.remarks += [f"{model.name}: {note}" for note in notes]


def _entries(path: Path) -> dict[str, dict[str, Any]]:
    document = plain(parse_document(read_at_most(path, MAX_BYTES))) if path.is_file() else {}
    if document is None:
        raise bad_file("It is empty.")
    if not isinstance(document, dict):
        raise bad_file("It must be models' names, each with its settings below it.")
    return {key: value for key, value in document.items() if isinstance(value, dict)}


def _names(key: str, names: Sequence[str], patterns: Patterns) -> bool:
    """A key is a pattern, though it was made from a name without escaping it."""
    if key.removesuffix("$").lower() in map(str.lower, names):
        return True
    return any(patterns.search(f"^(?:{key})", "i", name) for name in names)


def _in_force(theirs: dict[str, Any], model: Model) -> dict[str, Any]:
    if not theirs.keys() >= {"n_ctx", "max_seq_len"}:
        return theirs
    idle = _NOT_FOR_GGUF if model.facts.format == "gguf" else _ONLY_FOR_GGUF
    return {key: value for key, value in theirs.items() if key not in idle}


def _as_ours(theirs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, name in _RENAMED.items():
        value = theirs.get(key)
        is_chosen = _is_set(value) and as_number(value) != _UNCHOSEN.get(name, 0)
        if is_chosen or (name == "gpu_layers" and as_number(value) == 0):
            value = (
                _CACHE_TYPES.get(as_text(value).lower(), value) if name == "cache_type" else value
            )
            yield name, value
    yield from (pair for key, pair in _SWITCHES.items() if as_flag(theirs.get(key)))


def _is_set(value: Any) -> bool:
    return as_text(value).strip().lower() not in ("", "none", "false", "0", "0.0")


def _workable(
    advisor: Advisor, model: Model, hardware: Hardware, wanted: Options
) -> tuple[Options, list[str]]:
    """Those of the settings that leave the model no harder to run here, and why not the others."""
    specs, notes = advisor.catalogue.specs, []
    free = advisor.rank(model.facts, hardware, {}).plans
    kept: Options = {}
    for name in sorted(wanted, key=lambda name: name != "loader"):
        try:
            tried = parse_options({**kept, name: wanted[name]}, specs)
            loader = find_loader(specs, tried["loader"]) if "loader" in tried else None
            if loader and name not in (*COMMON, *loader.settings):
                raise LoadstoneError(f"{loader.id} has no such setting.")
            ranking = advisor.rank(model.facts, hardware, tried)
            if free and not ranking.plans:
                raise LoadstoneError(ranking.main_objection)
            if any(plan.fits for plan in free) and not any(plan.fits for plan in ranking.plans):
                raise LoadstoneError("With it, the model would not fit in this machine's memory.")
            kept = tried
        except LoadstoneError as error:
            notes.append(f"Its {name}, {as_text(wanted[name])[:40]}, was left out. {error}")
    return kept, notes
