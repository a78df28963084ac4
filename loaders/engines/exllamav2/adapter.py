"""Applies a PEFT LoRA adapter, or refuses it by name.

The library is given a checked copy, because it would unpickle an adapter, skip what it does not
know, and overlook that it has reordered an EXL2 model's MLP.
"""

import json
import re
import tempfile
from pathlib import Path

import safetensors.torch
import torch
from exllamav2.linear import ExLlamaV2Linear
from exllamav2.lora import ExLlamaV2Lora
from exllamav2.model import ExLlamaV2

from loaders.engines.exl_checkpoint import Checkpoint
from loaders.engines.torch_pickles import read_pickled_weights
from loaders.errors import LoadstoneError
from loaders.model_folder import read_json

UNREAD = ("use_dora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens", "fan_in_fan_out")
_HALF = re.compile(r".*?(model\.layers\.\d+\..+)\.lora_[AB]\.weight")


def load_adapter(model: ExLlamaV2, folder: Path, checkpoint: Checkpoint) -> ExLlamaV2Lora:
    settings = read_json(folder / "adapter_config.json")
    if settings.get("peft_type", "LORA") != "LORA" or not {"r", "lora_alpha"} <= settings.keys():
        raise _refusal(folder, "is not a plain LoRA")
    if unread := next(filter(settings.get, UNREAD), None):
        raise _refusal(folder, f"sets {unread}, which this loader does not apply")
    if model.config.arch.lm.residual_stream_fp32:
        raise _refusal(folder, "cannot be applied to this architecture by this loader")
    given, tensors = _read_tensors(folder), {}
    if not given:
        raise _refusal(folder, "has no tensors")
    for name, values in given.items():
        half = _HALF.fullmatch(name)
        linear = model.modules_dict.get(half[1]) if half else None
        if not isinstance(linear, ExLlamaV2Linear):
            raise _refusal(folder, f"has {name}, for which this loader finds no projection")
        is_first = name.endswith("A.weight")
        other = name[: -len("A.weight")] + ("B.weight" if is_first else "A.weight")
        rank = settings["r"]
        shape = (rank, linear.in_features) if is_first else (linear.out_features, rank)
        if other not in given:
            raise _refusal(folder, f"lacks the tensor {other}")
        if values.shape != shape:
            sizes = f"{list(values.shape)}, not {list(shape)}"
            raise _refusal(folder, f"was made for another model: {name} is {sizes}")
        tensors[name] = _as_loaded(values.float(), linear, checkpoint, is_first).contiguous()
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "adapter_config.json").write_text(json.dumps(settings), encoding="utf-8")
        safetensors.torch.save_file(tensors, Path(scratch, "adapter_model.safetensors"))
        return ExLlamaV2Lora.from_directory(model, scratch)


def _as_loaded(
    values: torch.Tensor, linear: ExLlamaV2Linear, checkpoint: Checkpoint, is_first: bool
) -> torch.Tensor:
    """Does to a half of the adapter what loading has done to its projection."""
    if not is_first:
        values = values * (linear.prev_prescale or linear.prescale)
    key, keys = linear.key, linear.archparams.keys
    layer = ".".join(key.split(".")[:3])
    inner = [keys["mlp_down"]] if is_first else [keys["mlp_gate"], keys["mlp_up"]]
    order = f"{layer}{keys['mlp_down']}.q_invperm"
    if key.removeprefix(layer) in inner and order in checkpoint:
        stored = torch.from_numpy(checkpoint.read(order)).argsort()
        return values.index_select(int(is_first), stored)
    return values.clone()  # a pickle's tensors may share their memory


def _read_tensors(folder: Path) -> dict[str, torch.Tensor]:
    if (file := folder / "adapter_model.safetensors").is_file():
        try:
            return safetensors.torch.load_file(file)
        except safetensors.SafetensorError as error:
            raise _refusal(folder, "is damaged") from error
    if (file := folder / "adapter_model.bin").is_file():
        return {k: v for k, v in read_pickled_weights(file).items() if isinstance(v, torch.Tensor)}
    raise _refusal(folder, "has no adapter_model.safetensors")


def _refusal(folder: Path, cause: str) -> LoadstoneError:
    return LoadstoneError(f"The LoRA adapter {folder} {cause}.", "invalid_request")
