"""OpenAI's route for embeddings."""

import base64
import json
import struct
from collections.abc import Callable, Iterator
from typing import Annotated, Literal, cast

from fastapi import APIRouter, Depends
from pydantic import ConfigDict, Field
from starlette.responses import Response, StreamingResponse

from loaders.errors import LoadstoneError
from loaders.protocol import Embed, Embedded
from loaders.settings import listed
from modules.api.bodies import Body, Items, api_router
from modules.api.errors import invalid
from modules.api.queue import Place, Queue
from modules.library.inspection import Model
from modules.services import Services
from modules.serving.backend import Events

MOST_INPUTS = 2048
EXAMPLE = "sentence-transformers/all-MiniLM-L6-v2"

Text = Annotated[str, Field(min_length=1)]
Tokens = Annotated[Items[Annotated[int, Field(ge=0)]], Field(min_length=1)]


class EmbeddingBody(Body):
    model_config = ConfigDict(extra="forbid")

    input: Text | Annotated[Items[Text], Field(min_length=1)] | Tokens | Items[Tokens]
    """A text, its tokens, or a list of up to 2,048 of either."""
    model: str = ""
    """A library name loads that model. Any other name goes to the only embedding model."""
    encoding_format: Literal["float", "base64"] = "float"
    """base64 holds little-endian float32."""
    dimensions: Annotated[int, Field(ge=1)] | None = None
    """Keep only the first ones. A vector of length 1 is scaled to that again."""
    user: str = ""
    """It has no effect."""

    def request(self) -> Embed:
        is_one = isinstance(self.input, str) or any(isinstance(i, int) for i in self.input[:1])
        inputs = cast(list[str | list[int]], [self.input] if is_one else self.input)
        if not 0 < len(inputs) <= MOST_INPUTS:
            raise invalid("input", f"must have from 1 to {MOST_INPUTS} items, not {len(inputs)}.")
        return Embed(tuple(inputs), self.dimensions)


def embeddings_router(services: Services, queue: Queue) -> APIRouter:
    router = api_router("OpenAI")

    @router.post("/v1/embeddings", summary="Turn texts into vectors")
    async def embed(body: EmbeddingBody, place: Annotated[Place, Depends(queue.place)]) -> Response:
        request = body.request()

        def start(named: Model | None, is_abandoned: Callable[[], bool]) -> tuple[str, Events]:
            model = _checked(named) if named else _only_embedder(queue, body.model)
            with services.manager.using(model, is_abandoned) as loaded:
                events = loaded.backend.embed(request)
                place.on_leaving(events.cancel)
                return loaded.model.name, events

        name, events = await place.run(body.model, start)
        (result,) = [event async for event in events if isinstance(event, Embedded)]
        pieces = _pieces(result, name, body.encoding_format)
        return StreamingResponse(pieces, media_type="application/json")

    return router


def _checked(model: Model) -> Model:
    if not model.facts.embeds:
        advice = f"Name an embedding model, such as {EXAMPLE}."
        raise invalid("model", f"is {model.name}, which is a chat model. {advice}")
    return model


def _only_embedder(queue: Queue, asked: str) -> Model:
    """Two models' vectors cannot be compared, so this never chooses between models."""
    models = [m for m in queue.loaded_models() if m.facts.embeds] or [
        m for m in queue.services.library.scan() if isinstance(m, Model) and m.facts.embeds
    ]
    if not models:
        message = f"The library has no embedding model. `loadstone download {EXAMPLE}` gets one."
        raise LoadstoneError(message, "model_not_found", "model")
    if len(models) > 1:
        names = listed([model.name for model in models], "or")
        raise invalid("model", f"is {asked!r}, which is not in the library. Name {names}.")
    return models[0]


def _pieces(result: Embedded, model: str, encoding: str) -> Iterator[str]:
    """A vector at a time: as numbers in text, a large batch would take hundreds of MiB."""
    usage = dict.fromkeys(("prompt_tokens", "total_tokens"), result.prompt_tokens)
    yield json.dumps({"object": "list", "model": model, "usage": usage})[:-1] + ', "data": ['
    for index, vector in enumerate(result.vectors):
        data = base64.b64decode(vector)
        numbers = vector if encoding == "base64" else struct.unpack(f"<{len(data) // 4}f", data)
        item = {"object": "embedding", "index": index, "embedding": numbers}
        yield ", " * bool(index) + json.dumps(item)
    yield "]}"
