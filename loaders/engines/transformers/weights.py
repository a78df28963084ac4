"""Loads a causal model onto the best device, or refuses it by name."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, read_json
from loaders.protocol import Load
from loaders.runtime.engine import Report


def load_model(request: Load, report: Report) -> Any:
    folder = Path(request.path)
    config = _read_config(folder)
    _check_context(config.get_text_config(), request.ctx_size)
    device = _best_device() if request.gpu_layers else "cpu"
    _report_progress_bars(report)
    loader: Any = transformers.AutoModelForCausalLM
    try:
        model, found = loader.from_pretrained(
            folder,
            config=config,
            generation_config=transformers.GenerationConfig(),  # sampling is ours
            dtype=_best_dtype(device, config.dtype),
            device_map="auto" if device == "cuda" else device,
            trust_remote_code=False,
            weights_only=True,
            ignore_mismatched_sizes=True,  # reported below, by name
            output_loading_info=True,
        )
    except pickle.UnpicklingError as error:
        raise LoadstoneError(
            f"The pickled weights in {folder} are damaged or hold code, which is never run. "
            "Get a safetensors or GGUF version of the model.",
            "model_unsupported",
        ) from error
    # Transformers fills in what it does not find with random numbers.
    if found["missing_keys"]:
        raise damaged(folder, f"lacks the tensor {min(found['missing_keys'])}")
    if found["mismatched_keys"]:
        raise damaged(folder, f"has the wrong shape for {min(found['mismatched_keys'])[0]}")
    return model.eval()


def _read_config(folder: Path) -> Any:
    values = read_json(folder / "config.json")
    kind = str(values.get("model_type", "unnamed"))
    if kind not in transformers.CONFIG_MAPPING:
        own_code = " It needs code of its own, which is never run." if "auto_map" in values else ""
        message = f"Transformers {transformers.__version__} has no {kind} architecture.{own_code}"
        raise LoadstoneError(message, "model_unsupported")
    config = transformers.CONFIG_MAPPING[kind].from_dict(values)
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    encoder = config.is_encoder_decoder or (masked and not getattr(config, "is_decoder", False))
    if encoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        message = f"This {kind} model is not a causal language model, so it cannot chat."
        raise LoadstoneError(message, "model_unsupported")
    return config


def _check_context(config: Any, wanted: int) -> None:
    """Rotary positions go on for ever, if badly; a learned table of positions just ends."""
    limit = getattr(config, "max_position_embeddings", None)
    if limit and wanted > limit and not getattr(config, "rope_parameters", None):
        message = f"This model has only {limit} positions. Set the context to {limit} or less."
        raise LoadstoneError(message, "invalid_request")


def _best_device() -> str:
    if torch.cuda.is_available():  # ROCm answers to this name too
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def _best_dtype(device: str, stored: torch.dtype | None) -> torch.dtype:
    """The stored type where the device computes in it natively."""
    if device == "cpu":
        native = stored == torch.bfloat16 and torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if native else torch.float32
    if device == "cuda" and stored == torch.bfloat16:
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    return stored or torch.float16


def _report_progress_bars(report: Report) -> None:
    def hook(factory: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        def steps(items: Any) -> Iterator[Any]:
            for done, item in enumerate(items):
                report("Loading weights", done / len(items))
                yield item

        if args and hasattr(args[0], "__len__"):
            args = (steps(args[0]), *args[1:])
        return factory(*args, **{**kwargs, "disable": True})

    transformers.utils.logging.set_tqdm_hook(hook)
