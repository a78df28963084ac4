"""Joins each area's routes into one app, with `/health` and the handling of errors."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from loaders.errors import LoadstoneError
from modules.api.anthropic.routes import anthropic_router
from modules.api.description import describe, described_app
from modules.api.embeddings import embeddings_router
from modules.api.errors import error_response
from modules.api.extension_routes import add_extension_routes
from modules.api.manage.downloads import downloads_router
from modules.api.manage.hub import hub_router
from modules.api.manage.models import models_router
from modules.api.manage.receipts import receipts_router
from modules.api.manage.tokens import tokens_router
from modules.api.metrics import Metrics
from modules.api.openai.routes import openai_router
from modules.api.queue import USUAL_LIMIT, Queue
from modules.services import Services

NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}
STARTING: Any = {503: {"description": "The model given with --model is still loading."}}
# Where clients arrive when their base address has one /v1 too few, or one too many.
WRONG_BASES = {
    **dict.fromkeys(("/chat/completions", "/completions", "/embeddings", "/models"), "Add /v1 to"),
    "/v1/v1/{path:path}": "Take /v1 off",
}


class _Rest(PathConvertor):
    regex = "(?s:.*)"  # `path` stops at a line break


def create_api(
    services: Services, is_ready: Callable[[], bool], queue_limit: int = USUAL_LIMIT
) -> FastAPI:
    app = described_app(telemetry=NO_TELEMETRY)
    queue = Queue(services, queue_limit)
    app.state.metrics = metrics = Metrics(queue)
    queue.on_done = metrics.count_reply

    @app.exception_handler(LoadstoneError)
    async def explain(request: Request, error: LoadstoneError) -> Response:
        return error_response(error, request.scope["path"])

    @app.exception_handler(OSError)
    async def explain_disk(request: Request, error: OSError) -> Response:
        return await explain(request, LoadstoneError(str(error)))

    @app.exception_handler(ClientDisconnect)
    async def let_go(*_: object) -> Response:
        return Response(status_code=400)

    app.include_router(openai_router(services, queue))
    app.include_router(embeddings_router(services, queue))
    app.include_router(anthropic_router(services, queue))
    app.include_router(models_router(services, queue), prefix="/manage")
    app.include_router(hub_router(services), prefix="/manage")
    app.include_router(downloads_router(services), prefix="/manage")
    app.include_router(tokens_router(services, queue), prefix="/manage")
    app.include_router(receipts_router(services), prefix="/manage")
    app.include_router(metrics.router())

    @app.get("/health", tags=["Server"], summary="Whether it is ready", responses=STARTING)
    async def health() -> Response:
        """Needs no key, but without one it gives only the status."""
        status = services.manager.status
        model = status.model.name if status.model else None
        body = {
            "status": "ok" if is_ready() else "loading",
            "model": model,
            "model_state": status.state,
        }
        return JSONResponse(body, 200 if is_ready() else 503)

    describe(app, public=list(app.routes))
    add_extension_routes(app, services.extensions)

    for path, advice in WRONG_BASES.items():
        app.add_api_route(path, _wrong_base(advice), methods=["GET", "POST"])

    methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
    register_url_convertor("rest", _Rest())

    @app.api_route("/v1/{path:rest}", methods=methods)
    @app.api_route("/manage/{path:rest}", methods=methods)
    async def unknown(request: Request) -> None:
        message = f"There is no route {request.method} {request.scope['path']}. /docs lists them."
        raise LoadstoneError(message, "unknown_route")

    return app


def _wrong_base(advice: str) -> Callable[[Request], None]:
    def refuse(request: Request) -> None:
        message = f"There is no route {request.scope['path']}. {advice} the client's base address."
        raise LoadstoneError(message, "unknown_route")

    return refuse
