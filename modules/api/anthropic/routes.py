"""Anthropic's routes for messages."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends
from starlette.responses import JSONResponse, Response

from loaders.errors import LoadstoneError
from modules.api.anthropic.request import CountBody, MessagesBody
from modules.api.anthropic.response import message_events, whole_message
from modules.api.bodies import api_router
from modules.api.extras import extensions_fields
from modules.api.queue import Place, Queue
from modules.api.running import WHOLE_OR_STREAMED
from modules.services import Services

TOO_LONG = "prompt is too long: "  # agents look for these words, and then shorten their history


def anthropic_router(services: Services, queue: Queue) -> APIRouter:
    router = api_router("Anthropic")
    fields = extensions_fields(services.extensions)

    @router.post(
        "/v1/messages",
        summary="Answer a conversation",
        responses=WHOLE_OR_STREAMED,
        openapi_extra=fields,
    )
    async def messages(
        body: MessagesBody, place: Annotated[Place, Depends(queue.place)]
    ) -> Response:
        try:
            running = await place.reply(body.model, body.ask())
        except LoadstoneError as error:
            if error.code == "context_length_exceeded":
                raise LoadstoneError(f"{TOO_LONG}{error}", error.code, "messages") from error
            raise
        if body.stream:
            return running.stream(message_events(running, body))
        return JSONResponse(await whole_message(running, body))

    @router.post("/v1/messages/count_tokens", summary="Count a request's prompt")
    async def count_tokens(
        body: CountBody, place: Annotated[Place, Depends(queue.place)]
    ) -> dict[str, int]:
        """Even one that is too long."""
        rendered = await place.run(body.model, partial(services.replies.render, body.ask()))
        return {"input_tokens": rendered.prompt_tokens}

    return router
