"""The engine of libraries that stand on Transformers 4, and its reading of later configs."""

import inspect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from loaders.engines.info import info_for
from loaders.engines.transformers import rope
from loaders.engines.transformers.checkpoint import unsupported
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.memory import SLOTS
from loaders.model_folder import read_model_config
from loaders.protocol import Load
from loaders.runtime.engine import Logits, Run

# What Transformers 5 keeps in `rope_parameters`, and the keys that version 4 reads it from.
ROPE_KEYS = {
    "rope_theta": ("rope_theta", "rotary_emb_base"),
    "partial_rotary_factor": ("partial_rotary_factor", "rotary_pct"),
}


class Transformers4Engine:
    """For models whose caches keep every token, in the type that they compute in."""

    def __init__(self, model: Any, tokenizer: Tokenizer, request: Load) -> None:
        self._model = model.eval()
        self.encode, self.token_bytes = tokenizer.encode, tokenizer.token_bytes
        self._trims_logits = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._caches: list[Any] = [None] * SLOTS
        self._lengths = [0] * SLOTS
        self.info = info_for(request, tokenizer.vocabulary)

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        return [self._run(run) for run in runs]

    def rewind(self, slot: int, length: int) -> int:
        if length == 0 or length < self._lengths[slot]:
            self._caches[slot] = _cropped(self._caches[slot], length) if length else None
            self._lengths[slot] = length
        return self._lengths[slot]

    @torch.inference_mode()
    def _run(self, run: Run) -> Logits:
        device, length = self._model.device, self._lengths[run.slot] + len(run.tokens)
        output = self._model(
            input_ids=torch.tensor([list(run.tokens)], device=device),
            attention_mask=torch.ones(1, length, dtype=torch.long, device=device),
            past_key_values=self._caches[run.slot],
            use_cache=True,
            return_dict=True,
            **({"logits_to_keep": max(run.rows, 1)} if self._trims_logits else {}),
        )
        self._caches[run.slot], self._lengths[run.slot] = output.past_key_values, length
        (logits,) = output.logits
        return np.array(logits[len(logits) - run.rows :].float().cpu().numpy())


def _cropped(cache: Any, length: int) -> Any:
    """A cache is an object or, in older code, tuples of tensors."""
    if isinstance(cache, torch.Tensor):
        return cache[..., :length, :]
    if isinstance(cache, tuple | list):
        return tuple(_cropped(part, length) for part in cache)
    cache.crop(length)
    return cache


def read_config(folder: Path, rope_types: Collection[str], request: Load | None = None) -> Any:
    """Left to itself, version 4 ignores `rope_parameters` and runs with a theta of 10,000."""
    values = read_model_config(folder)
    values.pop("quantization_config", None)  # the tensors tell more truly
    later = values.pop("rope_parameters", None)
    stated = values.pop("rope_scaling", None) or later or {}
    kind = stated.get("rope_type", stated.get("type", "default"))
    if kind not in ("default", *rope_types):
        raise unsupported(f"This loader does not know the model's {kind} RoPE scaling.")
    # It says only how a sum was split in training, and that code cannot split a packed layer.
    values["pretraining_tp"] = 1
    config = transformers.CONFIG_MAPPING[values["model_type"]].from_dict(values)
    own = {name: getattr(config, name) for name in ROPE_KEYS if hasattr(config, name)}
    parameters = config.rope_parameters = own | stated | {"rope_type": kind}
    if request:
        rope.scale(config, request.ctx_size, request.settings)
    del config.rope_parameters
    for name in ROPE_KEYS.keys() & parameters.keys():
        config.update(dict.fromkeys(ROPE_KEYS[name], parameters.pop(name)))
    kind = parameters["type"] = parameters["rope_type"]
    config.rope_scaling = None if kind == "default" else parameters
    return config
