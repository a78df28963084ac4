"""Loads a causal model onto the planned devices, or refuses it by name."""

import json
import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers

from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, read_json, weight_files
from loaders.protocol import Load
from loaders.runtime.engine import Report


def load_model(request: Load, report: Report) -> Any:
    folder = Path(request.path)
    config = _read_config(folder)
    _check_context(config.get_text_config(), request.ctx_size)
    _report_progress_bars(report)
    try:
        with ExitStack() as open_files:
            tensors = _unread_tensors(folder, open_files)
            model, found = _model_class(config).from_pretrained(
                None if tensors else folder,
                state_dict=tensors or None,
                config=config,
                generation_config=transformers.GenerationConfig(),  # sampling is ours
                dtype=request.settings.get("dtype", "float32"),
                device_map=device_map(config, request),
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


def _unread_tensors(folder: Path, open_files: ExitStack) -> dict[str, Any]:
    """Transformers would map the files, and hold all of them beside the converted weights."""
    tensors: dict[str, Any] = {}
    for path in weight_files(folder):
        if path.suffix == ".safetensors":
            file: Any = safetensors.safe_open(path, "pt", backend="pread")
            open_files.enter_context(file)
            tensors |= {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    return tensors


def _model_class(config: Any) -> Any:
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def _read_config(folder: Path) -> Any:
    values = json.loads(json.dumps(read_json(folder / "config.json")), object_hook=_untagged)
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
    is_text_only = _model_class(config).config_class is config.sub_configs.get("text_config")
    return config.get_text_config() if is_text_only else config


def _untagged(values: dict[str, Any]) -> Any:
    """Transformers saves an infinity as {"__float__": "Infinity"}."""
    return float(values["__float__"]) if list(values) == ["__float__"] else values


def _check_context(config: Any, wanted: int) -> None:
    """Rotary positions go on for ever, if badly; a learned table of positions just ends."""
    limit = getattr(config, "max_position_embeddings", None)
    if limit and wanted > limit and not getattr(config, "rope_parameters", None):
        message = f"This model has only {limit} positions. Set the context to {limit} or less."
        raise LoadstoneError(message, "invalid_request")


def device_map(config: Any, request: Load) -> dict[str, str | int]:
    """The layers go where the plan put them, and all else on the first GPU."""
    if not request.gpu_layers:
        return {"": "cpu"}
    if torch.backends.mps.is_available():
        return {"": "mps"}
    places: list[str | int] = ["cpu"] * request.cpu_layers
    places += [gpu for gpu, count in enumerate(request.gpu_layers) for _ in range(count)]
    if set(places) == {0}:
        return {"": 0}
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    stacks = (
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.ModuleList) and len(module) == len(places)
    )
    stack = max(stacks, key=lambda name: "vision" not in name, default=None)
    if stack is None:
        raise LoadstoneError("Its layers cannot be shared out among devices.", "engine_error")
    return _beside(model, stack) | {f"{stack}.{i}": place for i, place in enumerate(places)}


def _beside(model: Any, path: str) -> dict[str, str | int]:
    """Puts all that is not within the module at `path` on the first GPU."""
    places: dict[str, str | int] = {}
    prefix = ""
    for step in path.split("."):
        own = [*model.named_parameters(recurse=False), *model.named_buffers(recurse=False)]
        places |= {prefix + name: 0 for name, _ in (*model.named_children(), *own) if name != step}
        model, prefix = model.get_submodule(step), f"{prefix}{step}."
    return places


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
