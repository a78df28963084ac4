"""A model's config.json, read as Transformers would, for libraries that read it less well."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from loaders.engines.transformers.rope import asked_for, scale
from loaders.errors import LoadstoneError
from loaders.model_folder import check_form, read_json, read_model_config
from loaders.model_forms import is_count
from loaders.protocol import Load

ALWAYS_WINDOWED = ("mistral", "mixtral", "phi3", "starcoder2")
BESIDE_ROPE = ("rope_theta", "partial_rotary_factor")
_WINDOWS = {"sliding_window?": is_count, "max_window_layers?": is_count}


def unsupported(feature: str) -> LoadstoneError:
    message = f"It would not read this model's {feature} rightly. Use another loader."
    return LoadstoneError(message, "model_unsupported")


def refuse_any(features: Mapping[str, Any]) -> None:
    """`features` says of each whether the model has it."""
    for feature, is_present in features.items():
        if is_present:
            raise unsupported(feature)


class ModelConfig:
    """What is changed in `values` or `text` is what the library sees."""

    def __init__(self, request: Load) -> None:
        self.folder = Path(request.path)
        self._request = request
        self.values = read_model_config(self.folder)
        self.text: dict[str, Any] = self.values.get("text_config") or self.values
        check_form(self.text, _WINDOWS, self.folder / "config.json")
        self.kind = str(self.text.get("model_type"))
        if self.values.get("model_type") == "llama":  # early ones spell it LLaMA, or omit it
            self.values["architectures"] = ["LlamaForCausalLM"]

    @property
    def rope(self) -> dict[str, Any]:
        """Of the full-attention layers, from any spelling: rope_type, and what goes with it."""
        stated = self.text.get("rope_scaling") or self.text.get("rope_parameters") or {}
        rope = {k: v for k, v in (stated.get("full_attention") or stated).items() if v is not None}
        return {"rope_type": rope.pop("type", "default")} | rope

    def settle_rope(self) -> None:
        """Applies the user's scaling, and writes the result as before Transformers 5.

        v1 and V2 know only that form, and would go on with their defaults.
        """
        text, request = self.text, self._request
        rope = {key: text[key] for key in BESIDE_ROPE if text.get(key)} | self.rope
        if asked_for(request.settings) or rope["rope_type"] == "dynamic":
            rope.setdefault("rope_theta", 1e6 if self.kind == "gemma3_text" else 1e4)
            values = {"max_position_embeddings": 2048} | text | {"rope_parameters": rope}
            as_transformers = SimpleNamespace(**values, to_dict=values.copy)
            scale(as_transformers, request.ctx_size, request.settings)
        if rope["rope_type"] == "dynamic" and "alpha" not in rope:
            rope["rope_type"] = "default"  # the context is too short for it to set in
        text |= {key: rope.pop(key) for key in BESIDE_ROPE if key in rope}
        text["rope_scaling"] = rope

    def window(self, layer: int) -> int:
        """How many tokens a layer sees, its own included. 0 is all, or that nothing is said."""
        text = self.text
        if kinds := text.get("layer_types"):
            slides = kinds[layer : layer + 1] == ["sliding_attention"]
        elif text.get("use_sliding_window"):
            slides = self.kind == "qwen3_moe" or layer >= text.get("max_window_layers", 28)
        else:
            slides = self.kind in ALWAYS_WINDOWED or (self.kind == "gemma2" and layer % 2 == 0)
        return int(text.get("sliding_window") or 0) if slides else 0

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """A folder of plain UTF-8 configs. The libraries read no other, nor take a dictionary."""
        with tempfile.TemporaryDirectory() as scratch:
            for path in self.folder.glob("*processor_config.json"):
                Path(scratch, path.name).write_text(json.dumps(read_json(path)), encoding="utf-8")
            Path(scratch, "config.json").write_text(json.dumps(self.values), encoding="utf-8")
            yield Path(scratch)


def planned_gpus(request: Load, layers: int) -> list[int]:
    """Each layer's GPU, and then the output's. The plan may count layers otherwise."""
    counts = request.gpu_layers or (layers,)
    places = [gpu for gpu, count in enumerate(counts) for _ in range(count)]
    return [*(places[i * len(places) // layers] for i in range(layers)), len(counts) - 1]


@contextmanager
def autosplit_failures() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "Insufficient VRAM" not in str(error):
            raise
        message = "The model and its cache do not fit on the GPUs. Try a shorter context."
        raise LoadstoneError(message, "out_of_memory") from error
