"""Applies a PEFT adapter beside a model's weights: all of it, or the load is refused."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from loaders.engines.transformers.checkpoint import unread_tensors
from loaders.engines.transformers.layers import PackedLinear, SeparateExperts
from loaders.engines.transformers.survey import renamer
from loaders.errors import LoadstoneError
from loaders.model_folder import read_json

_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_AS_WE_RUN_IT = {
    "inference_mode": True,
    "init_lora_weights": True,
    "lora_dropout": 0.0,
    "megatron_config": None,  # with it, peft imports a module that the file names
}
_NAME = re.compile(r"(?:base_model\.model\.)?(.*?)(\.lora_.*|\.base_layer\..*|\.\w+)")


def apply_adapter(model: Any, folder: Path) -> None:
    import peft

    values = read_json(folder / "adapter_config.json")
    if values.get("peft_type") != "LORA" or values.get("alora_invocation_tokens"):
        raise _refusal(folder, "is another kind of adapter than a plain LoRA")
    if values.get("use_dora") and any(isinstance(m, PackedLinear) for m in model.modules()):
        raise _refusal(folder, "is a DoRA, which needs an unquantised model")
    start = values.get("init_lora_weights", True)
    if isinstance(start, str) and start.lower().startswith(("pissa", "olora", "corda", "lora_ga")):
        raise _refusal(folder, f"began as {start}, which changes the model. Convert it with PEFT")
    tensors = _read_tensors(folder, model)
    if any(isinstance(module, SeparateExperts) for module in model.modules()):
        model = _without_config(model)
    try:
        config = peft.LoraConfig.from_peft_type(**values | _AS_WE_RUN_IT)
        peft.inject_adapter_in_model(config, model)
        found: Any = peft.set_peft_model_state_dict(model, tensors)
    except KeyError as error:
        raise _refusal(folder, f"lacks the tensor {error.args[0]}") from error
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        misshapen = re.search(r"size mismatch for (\S+):", str(error))
        cause = f"has the wrong shape for {misshapen[1]}" if misshapen else f"is refused: {error}"
        raise _refusal(folder, cause.rstrip(".")) from error
    if found.unexpected_keys:
        raise _refusal(
            folder, f"has {min(found.unexpected_keys)}, which this model has no place for"
        )
    if missing := [name for name in found.missing_keys if ".lora_" in name]:
        raise _refusal(folder, f"lacks the tensor {min(missing)}")
    model.eval()


def _read_tensors(folder: Path, model: Any) -> Mapping[str, torch.Tensor]:
    """By the model's names, which may not be those that the adapter was trained under."""
    path = next((folder / name for name in _FILES if (folder / name).is_file()), None)
    if not path:
        raise _refusal(folder, f"has no {_FILES[0]}")
    rename, tensors = renamer(model), {}
    with ExitStack() as open_files:
        for name, tensor in unread_tensors(path, open_files).items():
            found = _NAME.fullmatch(name)
            tensors[rename(found[1]) + found[2] if found else name] = tensor[...]
    return tensors


def _without_config(model: Any) -> torch.nn.Module:
    """Told a mixture's type, peft would rewrite the adapter for stacked experts."""
    bare = torch.nn.Module()
    bare._modules = model._modules
    return bare


def _refusal(folder: Path, cause: str) -> LoadstoneError:
    message = f"The adapter {folder} {cause.replace('.default.', '.')}."
    return LoadstoneError(f"{message} Use one that was made for this model.", "invalid_request")
