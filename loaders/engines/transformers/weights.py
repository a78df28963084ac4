"""Loads a causal model onto the planned devices, or refuses it by name."""

import copy
import json
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers

from loaders.engines.transformers import rope
from loaders.engines.transformers.checkpoint import Checkpoint, check_leftovers
from loaders.engines.transformers.devices import device_map, undispatched
from loaders.engines.transformers.formats.expanded import expand
from loaders.engines.transformers.lora import apply_adapter
from loaders.engines.transformers.own_code import register_own_classes
from loaders.engines.transformers.packing import Packing
from loaders.engines.transformers.spec import NEEDS_TRUST
from loaders.engines.transformers.survey import survey
from loaders.errors import LoadstoneError
from loaders.model_folder import damaged, miswritten, read_model_config
from loaders.protocol import Load
from loaders.runtime.engine import Report


def load_model(request: Load, report: Report) -> Any:
    folder = Path(request.path)
    if request.settings.get("trust_remote_code"):
        register_own_classes(folder)
    config = read_config(folder)
    check_context(config.get_text_config(), request.ctx_size)
    rope.scale(config.get_text_config(), request.ctx_size, request.settings)
    places = device_map(config, request)
    _report_progress_bars(report)
    with torch.device("meta"):
        skeleton = _model_class(config)._from_config(copy.deepcopy(config))
    with ExitStack() as open_files:
        checkpoint = Checkpoint(folder, open_files)
        expand(checkpoint, survey(skeleton, checkpoint).matrices)
        packing = Packing(skeleton, checkpoint, request)
        model, found = _model_class(config).from_pretrained(
            None,
            state_dict=checkpoint.tensors,
            config=config,
            generation_config=transformers.GenerationConfig(),  # sampling is ours
            dtype=request.settings.get("dtype", "float32"),
            device_map=places,
            use_kernels=False,  # they come from the hub
            ignore_mismatched_sizes=True,  # reported below, by name
            output_loading_info=True,
            **packing.options(),
        )
        check_complete(folder, found)
        unused = {name: checkpoint.tensors.get(name) for name in found["unexpected_keys"]}
        check_leftovers(folder, model, unused)
        packing.fill(model, places, report)
    if "lora" in request.settings:
        report("Applying the adapter", None)
        with undispatched(model, places):
            apply_adapter(model, Path(request.settings["lora"]))
    return model.eval()


def check_complete(folder: Path, found: dict[str, Any]) -> None:
    """Transformers fills in what it does not find with random numbers."""
    if found["missing_keys"]:
        raise damaged(folder, f"lacks the tensor {min(found['missing_keys'])}")
    if found["mismatched_keys"]:
        raise damaged(folder, f"has the wrong shape for {min(found['mismatched_keys'])[0]}")


def _model_class(config: Any) -> Any:
    return transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]


def parse_config(folder: Path) -> Any:
    values = json.loads(json.dumps(read_model_config(folder)), object_hook=_untagged)
    for section in (values, values.get("text_config") or {}):
        section.pop("quantization_config", None)  # `Packing` and `expand` see to it
    kind = str(values.get("model_type", "unnamed"))
    if kind not in transformers.CONFIG_MAPPING:
        own_code = f" {NEEDS_TRUST}" if "auto_map" in values else ""
        message = f"Transformers {transformers.__version__} has no {kind} architecture.{own_code}"
        raise LoadstoneError(message, "model_unsupported")
    try:
        return transformers.CONFIG_MAPPING[kind].from_dict(values)
    except Exception as error:  # each architecture checks its values in its own way
        cause = " ".join(str(error).split()).rstrip(".")
        raise miswritten(folder / "config.json", f"is refused by Transformers: {cause}") from error


def read_config(folder: Path) -> Any:
    config = parse_config(folder)
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    encoder = config.is_encoder_decoder or (masked and not getattr(config, "is_decoder", False))
    if encoder or type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        message = (
            f"This {config.model_type} model is not a causal language model, so it cannot chat."
        )
        raise LoadstoneError(message, "model_unsupported")
    is_text_only = _model_class(config).config_class is config.sub_configs.get("text_config")
    return config.get_text_config() if is_text_only else config


def _untagged(values: dict[str, Any]) -> Any:
    """Transformers saves an infinity as {"__float__": "Infinity"}."""
    return float(values["__float__"]) if list(values) == ["__float__"] else values


def check_context(config: Any, wanted: int) -> None:
    """Rotary positions go on for ever, if badly; a learned table of positions just ends."""
    limit = getattr(config, "max_position_embeddings", None)
    if limit and wanted > limit and not getattr(config, "rope_parameters", None):
        message = f"This model has only {limit} positions. Set the context to {limit} or less."
        raise LoadstoneError(message, "invalid_request")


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
