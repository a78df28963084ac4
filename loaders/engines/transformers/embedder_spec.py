"""Which embedding models Transformers runs, and in how much memory."""

from collections.abc import Mapping
from typing import Any

from loaders import rules
from loaders.engines.transformers.memory import RUNTIME_ON_CPU
from loaders.facts import DTYPE_BYTES, UNQUANTISED, ModelFacts
from loaders.hardware import Hardware
from loaders.memory import EMBEDDING_BATCH, TORCH_HOST, TORCH_ON_GPU, Footprint, Setup
from loaders.registry import Fit, Misfit

MODULE = "loaders.engines.transformers.embedder"
TOKEN_BYTES = 2100  # measured: what building the tokenizer takes, for each of its tokens
WHOLE_SCORES = 512  # only old, short models lack an attention kernel, and hold every head's scores


def assess(model: ModelFacts, hardware: Hardware, chosen: Mapping[str, Any]) -> Fit | Misfit:
    if model.format not in UNQUANTISED:
        return Misfit(f"It runs embedding models only unquantised, and this one is {model.format}.")
    if (limit := model.trained_context) and chosen.get("ctx_size", 0) > limit:
        return Misfit(f"This model reads at most {limit} tokens. Set the context to that or less.")
    if len(hardware.gpus) > 1:
        return Misfit("It runs an embedding model on one GPU.")
    if hardware.gpu_vendor == "intel":
        return Misfit("Loadstone has no build of it for Intel GPUs.")
    if hardware.gpu_vendor == "nvidia" and (misfit := rules.wrong_gpu(hardware, 5.0)):
        return misfit
    # Some models that were trained in bfloat16 overflow in float16.
    is_native = any(gpu.has_bf16 or model.dtype != "bfloat16" for gpu in hardware.gpus)
    reason = "It runs the model's files as they are, for /v1/embeddings."
    return Fit(60, (reason,), defaults={"dtype": model.dtype if is_native else "float32"})


def footprint(model: ModelFacts, setup: Setup) -> Footprint:
    """There is no cache. A batch is one input, or several that are short."""
    shape, size = model.shape, DTYPE_BYTES[setup.settings["dtype"]]
    growth = size / DTYPE_BYTES[model.dtype]
    attention = 3 * shape.heads * min(setup.ctx_size, WHOLE_SCORES) + setup.ctx_size
    per_token = 8 * shape.width + 3 * shape.feed_forward + attention
    working = size * per_token * max(EMBEDDING_BATCH, setup.ctx_size)
    return Footprint(
        model.weights.scaled(tables=growth, layers=growth),
        caches=(0,) * len(shape.layers),
        working=working + (TORCH_ON_GPU if setup.on_gpu else 0),
        host=(TORCH_HOST if setup.on_gpu else RUNTIME_ON_CPU) + TOKEN_BYTES * shape.vocabulary,
        tables_on_first_gpu=True,
    )
