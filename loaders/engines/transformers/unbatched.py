"""Transformers, one forward per run, with the model's own kind of cache for each slot."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.cache_utils import DynamicCache, DynamicLayer

from loaders.engines.info import info_for
from loaders.engines.transformers.cache import CodedCache, open_codec
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.errors import LoadstoneError
from loaders.memory import SLOTS
from loaders.protocol import Load
from loaders.runtime.engine import Logits, Run


class UnbatchedEngine:
    def __init__(self, model: Any, tokenizer: Tokenizer, request: Load) -> None:
        self.model = model
        self.attention_kernels = _attention_kernels(model, request.settings.get("flash_attention"))
        self._codec: Any = None
        self.encode, self.token_bytes = tokenizer.encode, tokenizer.token_bytes
        self._parameters = inspect.signature(model.forward).parameters
        self._caches: list[Any] = [None] * SLOTS
        self._tokens: list[list[int]] = [[] for _ in range(SLOTS)]
        self._run(Run(0, [0], rows=0))  # only a real cache shows what kind the model makes
        can_rewind = _keeps_every_token(self._caches[0])
        if type(self._caches[0]) is DynamicCache:
            self._codec = open_codec(request)
        elif request.cache_type != "f16":
            message = (
                f"This architecture has a cache of its own, which cannot be {request.cache_type}."
            )
            raise LoadstoneError(message, "cache_unsupported")
        self._takes_chunks = can_rewind or self._continues_in_chunks()
        self.rewind(0, 0)
        self.info = info_for(request, tokenizer.vocabulary, can_rewind=can_rewind)

    def forward(self, runs: Sequence[Run]) -> list[Logits]:
        return [self._run(run) if self._takes_chunks else self._run_singly(run) for run in runs]

    def rewind(self, slot: int, length: int) -> int:
        surplus = len(self._tokens[slot]) - length
        if length == 0 or (surplus > 0 and not _keeps_every_token(self._caches[slot])):
            self._caches[slot], self._tokens[slot] = None, []
        elif surplus > 0:
            self._caches[slot].crop(-surplus)
            del self._tokens[slot][length:]
        return len(self._tokens[slot])

    def _continues_in_chunks(self) -> bool:
        """Some recurrent models, Mamba among them, drop their state when given several tokens."""
        tokens = list(range(20, 28))
        whole = self._run(Run(1, tokens, rows=4))
        errors = []
        for continue_ in (self._run, self._run_singly):
            self.rewind(1, 0)
            self._run(Run(1, tokens[:4], rows=0))
            try:
                errors.append(np.abs(continue_(Run(1, tokens[4:], rows=4)) - whole).mean())
            except (RuntimeError, ValueError):
                errors.append(np.inf)
        self.rewind(1, 0)
        return bool(errors[0] <= 2 * errors[1] + 1e-5)  # no worse than rounding

    def _run_singly(self, run: Run) -> Logits:
        if self._caches[run.slot] is None:
            return self._run(run)
        unwanted = len(run.tokens) - run.rows
        steps = (Run(run.slot, [token], int(i >= unwanted)) for i, token in enumerate(run.tokens))
        return np.concatenate([self._run(step) for step in steps])

    @torch.inference_mode()
    def _run(self, run: Run) -> Logits:
        cache = self._caches[run.slot]
        self._tokens[run.slot] += run.tokens
        # A model that keeps no cache we know is given everything again: slow, but right.
        tokens = self._tokens[run.slot] if cache is None else list(run.tokens)
        if cache is None and self._codec:
            cache = CodedCache(self.model.config, self._codec)
        name = "state" if "state" in self._parameters else "cache"
        options = {name: cache, "use_cache": True, "logits_to_keep": max(run.rows, 1)}
        with sdpa_kernel(self.attention_kernels):
            output = self.model(
                input_ids=torch.tensor([tokens], device=self.model.device),
                **{key: value for key, value in options.items() if key in self._parameters},
            )
        self._caches[run.slot] = output.get(name) if name in self._parameters else None
        rows = output.logits[0, output.logits.shape[1] - run.rows :]
        return np.array(rows.float().cpu().numpy(), dtype=np.float32)


def _keeps_every_token(cache: Any) -> bool:
    """Sliding-window and recurrent layers forget, so only plain attention is cut back."""
    layers = getattr(cache, "layers", None)
    return layers is not None and all(type(layer) is DynamicLayer for layer in layers)


def _attention_kernels(model: Any, flash: str | None) -> list[SDPBackend]:
    """Those that torch may choose from, call by call. It has a flash kernel of its own."""
    if flash == "on" and model.config.get_text_config()._attn_implementation != "sdpa":
        message = "This architecture cannot use flash attention. Leave flash_attention unset."
        raise LoadstoneError(message, "model_unsupported")
    others = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return others if flash == "off" else [SDPBackend.FLASH_ATTENTION, *others]
