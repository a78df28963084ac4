"""`/health` and the OpenAI routes."""

import asyncio
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import FastAPI, Request
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from loaders.errors import LoadstoneError
from modules.api.chat_request import parse_chat_request
from modules.api.chat_response import ChatResponse
from modules.api.errors import error_response
from modules.api.extension_routes import add_extension_routes
from modules.library.inspection import Model
from modules.services import Services

BODY_LIMIT = 64 * 2**20
WAITING_LIMIT = 256
NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def create_api(services: Services, is_ready: Callable[[], bool]) -> FastAPI:
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)

    @app.exception_handler(LoadstoneError)
    async def explain(_: Request, error: LoadstoneError) -> Response:
        return error_response(error)

    @app.exception_handler(ClientDisconnect)
    async def let_go(*_: object) -> Response:
        return Response(status_code=400)

    @app.get("/health")
    async def health() -> Response:
        status = services.manager.status
        model = status.model.name if status.model else None
        body = {
            "status": "ok" if is_ready() else "loading",
            "model": model,
            "model_state": status.state,
        }
        return JSONResponse(body, 200 if is_ready() else 503)

    @app.get("/v1/models")
    def models() -> dict[str, Any]:
        loaded = services.manager.status.loaded
        usable = [entry for entry in services.library.scan() if isinstance(entry, Model)]
        # Many clients take the first model, so that is the loaded one.
        by_name = {model.name: model for model in ([loaded.model] if loaded else []) + usable}
        return {"object": "list", "data": [_describe(model) for model in by_name.values()]}

    # Requests may wait long for a model, so they stay out of the pool that serves the page.
    waiting_room = ThreadPoolExecutor(WAITING_LIMIT)

    @app.post("/v1/chat/completions")
    async def chat_completions(request: Request) -> Response:
        body = await _read_body(request)
        gone = asyncio.ensure_future(request.receive())  # after the body, only a disconnect
        try:
            start = functools.partial(_start_reply, services, body, gone.done)
            return await asyncio.get_running_loop().run_in_executor(waiting_room, start)
        finally:
            gone.cancel()

    add_extension_routes(app, services.extensions)

    @app.api_route("/v1/{path:path}", methods=["GET", "POST", "PUT", "DELETE"])
    async def unknown(request: Request, path: str) -> None:
        raise LoadstoneError(f"There is no route {request.method} /v1/{path}.", "unknown_route")

    return app


def _start_reply(services: Services, body: bytes, is_abandoned: Callable[[], bool]) -> Response:
    request = parse_chat_request(body)
    current = services.manager.status.loaded
    if current and request.model == current.model.name:
        wanted: Model | None = current.model
    else:
        wanted = services.library.named(request.model)
    return ChatResponse(request, services.replies.start(request.ask, wanted, is_abandoned))


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > BODY_LIMIT:
            message = f"The request is larger than {BODY_LIMIT // 2**20} MiB."
            raise LoadstoneError(message, "request_too_large")
    return bytes(body)


def _describe(model: Model) -> dict[str, Any]:
    created = int(model.path.stat().st_mtime) if model.path.exists() else 0
    return {"id": model.name, "object": "model", "created": created, "owned_by": "local"}
