"""OpenAI's routes for replies and models."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from starlette.responses import JSONResponse, Response

from modules.api.anthropic.models import is_from_anthropic, model_info, model_page
from modules.api.bodies import api_router
from modules.api.extras import extensions_fields
from modules.api.openai.chat_request import ChatRequest
from modules.api.openai.chat_response import chat_chunks, whole_chat
from modules.api.openai.common import ENDING
from modules.api.openai.completion_request import CompletionRequest
from modules.api.openai.completion_response import completion_chunks, whole_completion
from modules.api.queue import Place, Queue
from modules.api.running import WHOLE_OR_STREAMED
from modules.library.inspection import Model
from modules.services import Services


def openai_router(services: Services, queue: Queue) -> APIRouter:
    router, fields = api_router("OpenAI"), extensions_fields(services.extensions)
    replying = partial(router.post, responses=WHOLE_OR_STREAMED, openapi_extra=fields)

    @replying("/v1/chat/completions", summary="Answer a conversation")
    async def chat(body: ChatRequest, place: Annotated[Place, Depends(queue.place)]) -> Response:
        running = await place.reply(body.model, body.ask(), body.n)
        if body.stream:
            return running.stream(chat_chunks(running, body), ENDING)
        return JSONResponse(await whole_chat(running, body))

    @replying("/v1/completions", summary="Go on from a text")
    async def complete(
        body: CompletionRequest, place: Annotated[Place, Depends(queue.place)]
    ) -> Response:
        """The prompt is taken as it stands, with no chat template."""
        running = await place.complete(body.model, body.ask(), body.prompts(), body.candidates)
        if body.stream:
            return running.stream(completion_chunks(running, body), ENDING)
        return JSONResponse(await whole_completion(running, body))

    @router.get("/v1/models", summary="List the models")
    def list_model_ids(request: Request) -> dict[str, Any]:
        """Many clients take the first model, so the loaded ones come first."""
        usable = [entry for entry in services.library.scan() if isinstance(entry, Model)]
        by_name = {model.name: model for model in queue.loaded_models() + usable}
        if is_from_anthropic(request):
            return model_page(list(by_name.values()), request.query_params)
        return {"object": "list", "data": [_described(each, services) for each in by_name.values()]}

    @router.get("/v1/models/{name:path}", summary="Look up a model")
    def retrieve_model(name: str, request: Request) -> dict[str, Any]:
        """This does not load it."""
        if not (model := queue.model_named(name)):
            raise services.library.not_found(name)
        return model_info(model) if is_from_anthropic(request) else _described(model, services)

    return router


def _described(model: Model, services: Services) -> dict[str, Any]:
    """A loaded model has its context too, under vLLM's name for that."""
    entry = {"id": model.name, "object": "model", "created": model.created, "owned_by": "loadstone"}
    for status in services.manager.statuses:
        if status.loaded and status.loaded.model.path == model.path:
            entry["max_model_len"] = status.loaded.backend.capabilities.context
    return entry
