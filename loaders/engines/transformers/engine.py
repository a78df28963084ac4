"""Opens a model, and batches it only where that is shown to be right. Others are slow, not wrong.

Three things must hold: the rules here, `attention.Batch`'s refusal of all but plain attention, and
a trial against the model's own forward.
"""

import inspect
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import sdpa_kernel

from loaders.engines.transformers import attention
from loaders.engines.transformers.attention import FEW_TOKENS, NotPlainError
from loaders.engines.transformers.batched import BatchedEngine
from loaders.engines.transformers.cache import Unrounded, open_codec
from loaders.engines.transformers.cpu_linear import speed_up_linears
from loaders.engines.transformers.tokenizer import Tokenizer
from loaders.engines.transformers.unbatched import UnbatchedEngine
from loaders.engines.transformers.weights import load_model
from loaders.protocol import Load
from loaders.runtime.engine import Engine, Logits, Report, Run
from loaders.runtime.failures import OUT_OF_MEMORY

TRIAL_TEXT = "The keeper lit the lamp at dusk, and wrote the weather in a book."
# A trial's tokens, and where it cuts them in two. A GPU or its driver may get any one shape of
# attention wrong, so there it has them all: one token, a few, a first chunk and a later one.
SHORT_TRIAL = 8, (3,)
FULL_TRIAL = FEW_TOKENS + 4, (3, FEW_TOKENS + 1, FEW_TOKENS + 3)
# Of the logits' spread. Kernels round differently with the shape of a batch.
TOLERANCE, TOLERANCE_IN_16_BITS = 0.02, 0.1
WORST_ROW = 5  # times that


def open_engine(request: Load, report: Report) -> Engine:
    os.environ["USE_HUB_KERNELS"] = "0"
    if kernels := os.environ.get("TORCH_EXTENSIONS_DIR"):  # so they go with the environment
        os.environ.setdefault("GPTQMODEL_TORCH_EXTENSIONS_DIR", kernels)
    torch.set_num_threads(request.threads)
    model = load_model(request, report)
    if not request.gpu_layers:
        speed_up_linears(model, report)
    is_trusted = bool(request.settings.get("trust_remote_code"))
    return engine_for(model, Tokenizer(Path(request.path), is_trusted=is_trusted), request)


def engine_for(model: Any, tokenizer: Tokenizer, request: Load) -> Engine:
    plain = UnbatchedEngine(model, tokenizer, request)
    try:
        _check_rules(plain)
        states = _try_batching(plain, *(FULL_TRIAL if request.gpu_layers else SHORT_TRIAL))
    except Exception as error:  # a model may trip over a `Batch` in any way
        if isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error)):
            raise
        print(f"This model runs one reply at a time: {error}", file=sys.stderr)  # the worker's log
        return plain
    return BatchedEngine(plain, open_codec(request), states)


def _check_rules(plain: UnbatchedEngine) -> None:
    model, config = plain.model, plain.model.config.get_text_config()
    if not plain.info.can_rewind:
        raise NotPlainError("it has a sliding window or a recurrent state")
    needed = {"cache", "position_ids", "logits_to_keep"}
    is_open = needed <= inspect.signature(model.forward).parameters.keys()
    if not (is_open and model.is_backend_compatible() and config._attn_implementation == "sdpa"):
        raise NotPlainError("its attention cannot be replaced")
    stated = getattr(config, "rope_parameters", None) or {}
    for rope in (stated, *(each for each in stated.values() if isinstance(each, dict))):
        if rope.get("rope_type") in ("dynamic", "longrope"):
            raise NotPlainError("its RoPE depends on the longest position")


def _try_batching(plain: UnbatchedEngine, length: int, cuts: Sequence[int]) -> list[Tensor]:
    """Leaves the model set for batches, and returns each layer's keys and values, if it passes."""
    model, tokens = plain.model, plain.encode(TRIAL_TEXT * 2)[:length]
    with sdpa_kernel(plain.attention_kernels):
        expected, states = _plain_forward(model, tokens)
    attention.register()
    config = model.config.get_text_config()
    config._attn_implementation = attention.IMPLEMENTATION
    try:
        trial = BatchedEngine(plain, Unrounded(), states)
        # They come after another run's tokens, which are not at the same positions.
        starts = (Run(slot, tokens[:cut], 0) for slot, cut in enumerate(cuts, 1))
        ends = (Run(slot, tokens[cut:], length - cut) for slot, cut in enumerate(cuts, 1))
        trial.forward([Run(0, tokens[:2:-1], 0), *starts])
        _, *rows = trial.forward([Run(0, tokens[:1], 1), *ends])
        wanted = np.concatenate([expected[cut:] for cut in cuts])
        errors = np.abs(np.concatenate(rows) - wanted).mean(axis=1) / expected.std(axis=1).mean()
        tolerance = TOLERANCE if model.dtype == torch.float32 else TOLERANCE_IN_16_BITS
        if not (errors.mean() <= tolerance and errors.max() <= WORST_ROW * tolerance):
            raise NotPlainError("a batch gives other logits than a plain forward")
    except Exception:
        config._attn_implementation = "sdpa"
        raise
    return states


@torch.inference_mode()
def _plain_forward(model: Any, tokens: list[int]) -> tuple[Logits, list[Tensor]]:
    output = model(input_ids=torch.tensor([tokens], device=model.device), use_cache=True)
    states = [each for layer in output.cache.layers for each in (layer.keys, layer.values)]
    return output.logits[0].float().cpu().numpy(), states
