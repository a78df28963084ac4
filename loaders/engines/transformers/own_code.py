"""Runs the Python in a model's folder. Only the command line can ask for that.

Transformers' own way would also take a class from any repository that the config names.
"""

import importlib
import re
import sys
import types
from pathlib import Path
from typing import Any

import transformers

from loaders.errors import LoadstoneError
from loaders.model_folder import read_json

PACKAGE = "model_code"  # that the folder is imported as, so that its files find each other
_REFERENCE = re.compile(r"(?:.*--)?([\w-]+)\.(\w+)")  # perhaps after owner/name--


def register_own_classes(folder: Path) -> None:
    """From now on, Transformers takes them for the model's type. A worker has one model."""
    values = read_json(folder / "config.json")
    named, kind = values.get("auto_map") or {}, str(values.get("model_type", "unnamed"))
    if "AutoConfig" in named:
        config = _own_class(folder, named["AutoConfig"])
        transformers.CONFIG_MAPPING.register(kind, config, exist_ok=True)
    if "AutoModelForCausalLM" in named and kind in transformers.CONFIG_MAPPING:
        model = _own_class(folder, named["AutoModelForCausalLM"])
        models = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        models.register(transformers.CONFIG_MAPPING[kind], model, exist_ok=True)


def own_tokenizer_class(folder: Path) -> Any:
    """None if it has none. They are listed as slow and fast, and either may be absent."""
    match read_json(folder / "tokenizer_config.json").get("auto_map"):
        case {"AutoTokenizer": [slow, fast]} | [slow, fast] if slow or fast:
            return _own_class(folder, fast or slow)
    return None


def _own_class(folder: Path, reference: object) -> Any:
    found = _REFERENCE.fullmatch(str(reference))
    if not found or not (folder / f"{found[1]}.py").is_file():
        raise LoadstoneError(
            f"{folder} lacks the code for {reference!r:.200}. Loadstone downloads no code: "
            "read the model's .py files and copy them there, or try without --trust-remote-code.",
            "model_unsupported",
        )
    sys.dont_write_bytecode = True  # the folder is the user's
    sys.modules.setdefault(PACKAGE, types.ModuleType(PACKAGE)).__path__ = [str(folder)]
    try:
        return getattr(importlib.import_module(f"{PACKAGE}.{found[1]}"), found[2])
    except Exception as error:  # it is a stranger's, and often for another Transformers
        raise LoadstoneError(
            f"The model's own {found[1]}.py fails with Transformers {transformers.__version__}: "
            f"{error!r:.400}",
            "model_unsupported",
        ) from error
