"""Runs a sentence-transformers folder as that library would, with Transformers alone."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from loaders.engines.transformers.auto_tokenizer import auto_tokenizer
from loaders.engines.transformers.checkpoint import Checkpoint, check_leftovers
from loaders.engines.transformers.weights import check_complete, parse_config
from loaders.model_folder import damaged
from loaders.pipeline import INDEX, Dense, Normalise, Pipeline, pipeline_in
from loaders.protocol import Load
from loaders.runtime.embedding import Vectors


class TransformersEmbedder:
    use_threads = staticmethod(torch.set_num_threads)

    def __init__(self, folder: Path, pipeline: Pipeline, request: Load) -> None:
        config = parse_config(folder)
        self._pipeline = pipeline
        self._tokenizer = auto_tokenizer(folder, config)
        self._model = _model(folder, config, request)
        self._steps = [_step(folder, step) for step in pipeline.steps]
        marked = self._tokenizer("a", return_special_tokens_mask=True)
        marks, tokens = marked["special_tokens_mask"], marked["input_ids"]
        self._opening = tokens[: marks.index(0)]
        self._closing = tokens[len(tokens) - marks[::-1].index(0) :]
        self.context = request.ctx_size
        self.vocabulary = min(
            len(self._tokenizer), self._model.get_input_embeddings().num_embeddings
        )
        self.is_normalised = pipeline.steps[-1:] == (Normalise(),)
        self.size = self.embed([tokens]).shape[1]

    def encode(self, text: str) -> list[int]:
        text = text.lower() if self._pipeline.lowers_case else text
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens)))

    def prepare(self, item: str | list[int]) -> list[int]:
        if isinstance(item, str):
            return [*self._opening, *self.encode(self._pipeline.prompt + item), *self._closing]
        opening = [] if item[: len(self._opening)] == self._opening else self._opening
        closing = [] if item[len(item) - len(self._closing) :] == self._closing else self._closing
        return [*opening, *item, *closing]

    @torch.inference_mode()
    def embed(self, inputs: Sequence[list[int]]) -> Vectors:
        longest, device = max(map(len, inputs)), self._model.device
        filler = self._tokenizer.pad_token_id or 0
        states = self._model(
            input_ids=torch.tensor([t + [filler] * (longest - len(t)) for t in inputs]).to(device),
            attention_mask=torch.tensor(
                [[1] * len(t) + [0] * (longest - len(t)) for t in inputs]
            ).to(device),
        ).last_hidden_state
        rows = (row[: len(t)].float() for row, t in zip(states, inputs, strict=True))
        modes = self._pipeline.poolings
        vectors = torch.stack([torch.cat([_pool(row, m) for m in modes]) for row in rows]).cpu()
        for step in self._steps:
            vectors = step(vectors)
        return np.asarray(vectors.numpy(), np.float32)


def _pool(states: Tensor, mode: str) -> Tensor:
    """From [tokens, width] to [width]."""
    match mode:
        case "cls":
            return states[0]
        case "lasttoken":
            return states[-1]
        case "max":
            return states.amax(0)
        case "mean_sqrt_len_tokens":
            return states.sum(0).div(len(states) ** 0.5)
        case "weightedmean":
            weights = torch.arange(1.0, len(states) + 1, device=states.device)
            return weights @ states / weights.sum()
    return states.mean(0)


def _model(folder: Path, config: Any, request: Load) -> Any:
    encoders = transformers.MODEL_FOR_TEXT_ENCODING_MAPPING  # T5's, without its decoder
    classes: Any = encoders if type(config) in encoders else transformers.MODEL_MAPPING
    config.use_cache = False
    transformers.utils.logging.disable_progress_bar()
    with ExitStack() as open_files:
        tensors = Checkpoint(folder, open_files).tensors
        model, found = classes[type(config)].from_pretrained(
            None,
            state_dict=tensors,
            config=config,
            dtype=request.settings["dtype"],
            device_map={"": _device(request)},
            use_kernels=False,  # they come from the hub
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
        needed = [name for name in found["missing_keys"] if not name.startswith("pooler.")]
        check_complete(folder, found | {"missing_keys": needed})
        check_leftovers(
            folder, model, {name: tensors.get(name) for name in found["unexpected_keys"]}
        )
    return model.eval()


def _device(request: Load) -> str | int:
    if not request.gpu_layers:
        return "cpu"
    return "mps" if torch.backends.mps.is_available() else 0


def _step(folder: Path, step: Dense | Normalise) -> Any:
    if isinstance(step, Normalise):
        return torch.nn.functional.normalize
    with ExitStack() as open_files:
        tensors = Checkpoint(folder / step.folder, open_files).tensors
        names = ["linear.weight", "linear.bias"][: 1 + step.has_bias]
        if missing := [name for name in names if name not in tensors]:
            raise damaged(folder / step.folder, f"lacks the tensor {missing[0]}")
        parts = [tensors[name][...].float() for name in names]
    activation = getattr(torch.nn, step.activation)()
    return lambda vectors: activation(torch.nn.functional.linear(vectors, *parts))


def open_embedder(request: Load) -> TransformersEmbedder:
    os.environ["USE_HUB_KERNELS"] = "0"
    torch.set_num_threads(request.threads)
    if not (pipeline := pipeline_in(folder := Path(request.path))):
        raise damaged(folder / INDEX, "is missing")
    return TransformersEmbedder(folder, pipeline, request)
