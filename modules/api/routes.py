"""Joins each area's routes into one app, with `/health` and the handling of errors."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from loaders.errors import LoadstoneError
from modules.api.embeddings import embeddings_router
from modules.api.errors import error_response
from modules.api.extension_routes import add_extension_routes
from modules.api.openai.routes import openai_router
from modules.api.queue import USUAL_LIMIT, Queue
from modules.services import Services

NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def create_api(
    services: Services, is_ready: Callable[[], bool], queue_limit: int = USUAL_LIMIT
) -> FastAPI:
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(openapi_url=None, telemetry=NO_TELEMETRY)
    queue = Queue(services, queue_limit)

    @app.exception_handler(LoadstoneError)
    async def explain(request: Request, error: LoadstoneError) -> Response:
        return error_response(error, request.scope["path"])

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

    app.include_router(openai_router(services, queue))
    app.include_router(embeddings_router(services, queue))
    add_extension_routes(app, services.extensions)

    methods = ["GET", "POST", "PUT", "PATCH", "DELETE"]

    @app.api_route("/v1/{path:path}", methods=methods, include_in_schema=False)
    async def unknown(request: Request, path: str) -> None:
        raise LoadstoneError(f"There is no route {request.method} /v1/{path}.", "unknown_route")

    return app
