"""OpenAI's routes for replies and models."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends
from starlette.responses import JSONResponse, Response

from modules.api.bodies import api_router
from modules.api.chat_request import parse_chat_request
from modules.api.extras import ReplyBody
from modules.api.openai.chat_response import chat_chunks, whole_chat
from modules.api.queue import Place, Queue
from modules.library.inspection import Model
from modules.services import Services

ENDING = "data: [DONE]\n\n"


def openai_router(services: Services, queue: Queue) -> APIRouter:
    router = api_router("OpenAI")

    @router.post("/v1/chat/completions")
    async def chat(body: ReplyBody, place: Annotated[Place, Depends(queue.place)]) -> Response:
        request = parse_chat_request(body.model_dump_json().encode())
        running = await place.reply(body.model, request.ask)
        if body.stream:
            return running.stream(chat_chunks(running, request.stream_usage), ENDING)
        return JSONResponse(await whole_chat(running))

    @router.get("/v1/models")
    def models() -> dict[str, Any]:
        loaded = services.manager.status.loaded
        usable = [entry for entry in services.library.scan() if isinstance(entry, Model)]
        # Many clients take the first model, so that is the loaded one.
        by_name = {model.name: model for model in ([loaded.model] if loaded else []) + usable}
        return {"object": "list", "data": [_describe(model) for model in by_name.values()]}

    return router


def _describe(model: Model) -> dict[str, Any]:
    created = int(model.path.stat().st_mtime) if model.path.exists() else 0
    return {"id": model.name, "object": "model", "created": created, "owned_by": "local"}
