"""What a sentence-transformers folder says to do around its model. Standard library only.

Whatever would change the vectors is either read here or refused by name.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, json_object, json_value, read_description
from loaders.model_forms import misfit

INDEX = "modules.json"
STEP_FOLDER = re.compile(r"\d{1,3}_\w{1,99}")
# Older files have a switch for each, and the results are joined in this order.
POOLINGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
ACTIVATIONS = ("Identity", "Tanh", "ReLU", "GELU", "SiLU", "Sigmoid")
_UNREAD = ("processing_kwargs", "model_args", "tokenizer_args", "config_args", "use_residual")
_FORM = {
    "prompts?": dict,
    "default_prompt_name?": str,
    "modality_config?": (dict, [str]),
    "pooling_mode?": (str, [str]),
}

Reader = Callable[[str], bytes | None]  # a file's content by its path in the folder, if it is there


@dataclass(frozen=True)
class Dense:
    folder: str
    activation: str
    has_bias: bool


@dataclass(frozen=True)
class Normalise:
    pass


@dataclass(frozen=True)
class Pipeline:
    poolings: tuple[str, ...]
    steps: tuple[Dense | Normalise, ...]  # after pooling
    limit: int | None  # in tokens, with the special ones
    lowers_case: bool
    prompt: str  # goes before every text


def pipeline_in(folder: Path) -> Pipeline | None:
    return read_pipeline(lambda name: read_description(folder / name))


def read_pipeline(read: Reader) -> Pipeline | None:
    """None if the folder is not of that kind."""

    def settings(name: str, *, needed: bool = False) -> dict[str, Any]:
        if (data := read(name)) is None and needed:
            raise damaged(Path(name), "is missing")
        values = {} if data is None else json_object(data, Path(name), _FORM)
        if unread := _unread(values):
            raise _refusal(f"the setting {unread} in {name}")
        return values

    if (index := read(INDEX)) is None:
        return None
    (_, pooling_folder), *later = _modules(index)
    pooling = settings(f"{pooling_folder}/config.json", needed=True)
    model, whole = map(settings, ("sentence_bert_config.json", "config_sentence_transformers.json"))
    prompt = str((whole.get("prompts") or {}).get(whole.get("default_prompt_name") or "") or "")
    if prompt and pooling.get("include_prompt") is False:
        raise _refusal("a default prompt that is left out of the pooling")
    steps = (
        _dense(folder, settings(f"{folder}/config.json", needed=True))
        if kind == "Dense"
        else Normalise()
        for kind, folder in later
    )
    limit = model.get("max_seq_length") or settings("tokenizer_config.json").get("model_max_length")
    return Pipeline(
        _poolings(pooling),
        tuple(steps),
        _limit(limit) if limit else None,
        _is_on(model.get("do_lower_case")),
        prompt,
    )


def _modules(index: bytes) -> list[tuple[str, str]]:
    """The kind and folder of each one after the model."""
    if misfit(listed := json_value(index, Path(INDEX)), [{"type": str, "path?": str}]) is not None:
        raise damaged(Path(INDEX), "is not a list of modules")
    found = [(each["type"], each.get("path") or "") for each in listed]
    allowed = [("Transformer",), ("Pooling",), *[("Dense", "Normalize")] * len(found)]
    modules = []
    for place, (name, folder) in enumerate(found):
        kind = name.rpartition(".")[2]
        if not name.startswith("sentence_transformers.") or kind not in allowed[place]:
            raise _refusal(f"the module {name}")
        if not (STEP_FOLDER.fullmatch(folder) if place else not folder):
            raise _refusal(f"a {kind} module in the folder {folder!r}")
        modules.append((kind, folder))
    if len(modules) < 2:
        raise damaged(Path(INDEX), "lists no Pooling module")
    return modules[1:]


def _unread(values: dict[str, Any]) -> str | None:
    if values.get("transformer_task") not in (None, "feature-extraction"):
        return "transformer_task"
    if set(values.get("modality_config") or ()) - {"text"}:
        return "modality_config"
    if values.get("module_input_name") not in (None, "sentence_embedding"):
        return "module_input_name"
    return next((name for name in _UNREAD if values.get(name)), None)


def _poolings(values: dict[str, Any]) -> tuple[str, ...]:
    switched = (m for m, key in POOLINGS.items() if _is_on(values.get(f"pooling_mode_{key}")))
    named = values.get("pooling_mode") or list(switched) or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if unknown := [mode for mode in modes if mode not in POOLINGS]:
        raise _refusal(f"{unknown[0]} pooling")
    return modes


def _dense(folder: str, values: dict[str, Any]) -> Dense:
    function = str(values.get("activation_function") or "torch.nn.Tanh")
    if not function.startswith("torch.") or function.rpartition(".")[2] not in ACTIVATIONS:
        raise _refusal(f"a Dense layer with {function}")
    return Dense(folder, function.rpartition(".")[2], _is_on(values.get("bias", True)))


def _limit(value: Any) -> int | None:
    with suppress(TypeError, ValueError, OverflowError):
        if (limit := float(value)) >= 1:
            return int(limit) if limit < 2**30 else None  # Transformers writes 1e30 for none
    message = f"Its max_seq_length or model_max_length is {value!r:.80}"
    raise LoadstoneError(f"{message}, which is no count of tokens.", "model_damaged")


def _is_on(value: object) -> bool:
    return str(value).lower() in ("true", "1")


def _refusal(what: str) -> LoadstoneError:
    message = f"It is an embedding model with {what[:400]}, which Loadstone cannot run."
    return LoadstoneError(message, "model_unsupported")
