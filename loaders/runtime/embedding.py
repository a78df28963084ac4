"""Answers the app's requests with an embedding model.

Requests take turns, a small batch each. So memory is bounded, a short request does not wait for a
long one, and one that is cancelled stops at once.
"""

import base64
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from loaders import protocol
from loaders.errors import LoadstoneError
from loaders.memory import EMBEDDING_BATCH
from loaders.protocol import Embed, Embedded, Event, Failure, Request
from loaders.runtime.failures import as_failure

MOST_CHARACTERS = 2**20  # that are tokenised only to say how far over the limit a text is
Vectors = NDArray[np.float32]


class Embedder(Protocol):
    context: int
    size: int  # of a vector
    vocabulary: int
    is_normalised: bool

    def encode(self, text: str) -> list[int]:
        """With no special tokens added."""

    def decode(self, tokens: Sequence[int]) -> str: ...

    def use_threads(self, count: int) -> None: ...

    def prepare(self, item: str | list[int]) -> list[int]:
        """All that the model reads for an input."""

    def embed(self, inputs: Sequence[list[int]]) -> Vectors:
        """A row for each."""


class EmbeddingService:
    def __init__(self, send: Callable[[int, Event], None]) -> None:
        self._send = send
        self._jobs: dict[int, Iterator[Embedded | None]] = {}  # in the order of their turns

    @property
    def busy(self) -> bool:
        return bool(self._jobs)

    def step(self) -> None:
        job = self._jobs.pop(request_id := next(iter(self._jobs)))
        try:
            if result := next(job):
                self._send(request_id, result)
            else:
                self._jobs[request_id] = job
        except Exception as error:
            self._send(request_id, as_failure(error))

    def handle(self, request_id: int, request: Request) -> None:
        try:
            if answer := self._answer(request_id, request):
                self._send(request_id, answer)
        except Exception as error:
            self._send(request_id, as_failure(error))

    def _answer(self, request_id: int, request: Request) -> Event | None:
        match request:
            case protocol.Load():
                self._send(request_id, protocol.Progress("Starting the loader"))
                self._model: Embedder = import_module(request.engine).open_embedder(request)
                return protocol.Capabilities(self._model.context, True, request.cache_type)
            case Embed():
                self._jobs[request_id] = _embed(self._model, request)
            case protocol.Tokenise(text):
                return protocol.Tokenised(tuple(self._model.encode(text)))
            case protocol.Spell(tokens):
                _check_known(self._model, tokens, "The list")
                return protocol.Spelt(self._model.decode(tokens))
            case protocol.Threads(count):
                self._model.use_threads(count)
            case protocol.Cancel():
                if self._jobs.pop(request_id, None):
                    return Failure("The request was cancelled.", "cancelled")
            case _:
                return Failure("This is an embedding model, so it cannot chat.", "invalid_request")
        return None


def _embed(model: Embedder, request: Embed) -> Iterator[Embedded | None]:
    """Yields None between pieces of work. Every input is checked before any is run."""
    size = request.dimensions or model.size
    if size > model.size:
        message = f"dimensions is {size}, and this model's vectors have only {model.size}."
        raise LoadstoneError(message, "invalid_request")
    inputs = []
    for index, item in enumerate(request.inputs):
        name = f"input[{index}]" if len(request.inputs) > 1 else "The input"
        inputs.append(_tokens_of(model, item, name))
        yield None
    vectors = [""] * len(inputs)
    for batch in _batches([len(tokens) for tokens in inputs]):
        rows = model.embed([inputs[index] for index in batch])[:, :size]
        if not np.isfinite(rows).all():
            message = "The model gave numbers that are not finite. Set its dtype to float32."
            raise LoadstoneError(message, "engine_error")
        if size < model.size and model.is_normalised:
            rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        for index, row in zip(batch, rows, strict=True):
            vectors[index] = base64.b64encode(row.astype("<f4").tobytes()).decode()
        yield None
    yield Embedded(tuple(vectors), sum(map(len, inputs)))


def _tokens_of(model: Embedder, item: str | list[int], name: str) -> list[int]:
    if not isinstance(item, str):
        _check_known(model, item, name)
    tokens, is_whole = model.prepare(item[:MOST_CHARACTERS]), len(item) <= MOST_CHARACTERS
    if not is_whole and len(tokens) <= model.context:
        tokens, is_whole = model.prepare(item), True
    if len(tokens) > model.context:
        raise LoadstoneError(
            f"{name} has {'' if is_whole else 'more than '}{len(tokens)} tokens, and this model "
            f"takes at most {model.context}. Split it into shorter texts.",
            "context_length_exceeded",
        )
    if not tokens:
        raise LoadstoneError(f"{name} has nothing that this model can read.", "invalid_request")
    return tokens


def _check_known(model: Embedder, tokens: Sequence[int], name: str) -> None:
    if unknown := [token for token in tokens if not 0 <= token < model.vocabulary]:
        raise LoadstoneError(
            f"{name} has the token {unknown[0]}, and this model's go from 0 to "
            f"{model.vocabulary - 1}. Send text, since another model's tokens mean nothing to it.",
            "invalid_request",
        )


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices of inputs of like length, so that little of a batch is padding."""
    waiting = sorted(range(len(lengths)), key=lambda index: -lengths[index])
    while waiting:
        count = max(1, EMBEDDING_BATCH // lengths[waiting[0]])
        yield waiting[:count]
        del waiting[:count]
