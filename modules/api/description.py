"""The OpenAPI description, and the page for it, whose scripts are served from here."""

import functools
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import iter_route_contexts
from fastapi_offline import FastAPIOffline
from starlette.routing import BaseRoute

ABOUT = (
    "OpenAI's and Anthropic's routes for your own models, and routes to manage them. "
    "A key is needed only if the server was started with one."
)
_KEYS = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "x-api-key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
}
_HELLO = [{"role": "user", "content": "Hello"}]
# The page would otherwise fill in every field with a made-up value, which no route accepts.
_EXAMPLES: dict[str, dict[str, Any]] = {
    "/v1/chat/completions": {"messages": _HELLO, "max_tokens": 50},
    "/v1/completions": {"prompt": "Once upon a time", "max_tokens": 50},
    "/v1/embeddings": {"model": "NAME", "input": ["Hello"]},
    "/v1/messages": {"messages": _HELLO, "max_tokens": 50},
    "/v1/messages/count_tokens": {"messages": _HELLO},
    "/manage/plan": {"model": "NAME", "options": {"ctx_size": 4096}},
    "/manage/load": {"model": "NAME", "options": {"ctx_size": 4096}},
    "/manage/tokenise": {"text": "Hello"},
}


def described_app(**options: Any) -> FastAPI:
    """It serves /docs and /openapi.json."""
    return FastAPIOffline(
        title="Loadstone",
        redoc_url=None,
        static_url="/docs/files",
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={
            "validatorUrl": None,  # which is another host
            "tryItOutEnabled": True,
            "displayRequestDuration": True,
            "defaultModelsExpandDepth": -1,
        },
        **options,
    )


def describe(app: FastAPI, public: Sequence[BaseRoute]) -> None:
    """The page's routes and the extensions' stay out, since they may change."""

    @functools.cache
    def description() -> dict[str, Any]:
        whole = get_openapi(title=app.title, version="1", description=ABOUT, routes=public)
        whole["components"]["securitySchemes"] = _KEYS
        for path, methods in whole["paths"].items():
            if body := methods.get("post", {}).get("requestBody"):
                _complete(body["content"]["application/json"], _EXAMPLES.get(path))
        return whole | {"security": [*({name: []} for name in _KEYS), {}]}

    described = (
        route for route in iter_route_contexts(public) if getattr(route, "include_in_schema", False)
    )
    app.state.public_paths = [route.path for route in described]
    app.openapi = description  # type: ignore[method-assign]


def _complete(content: dict[str, Any], example: dict[str, Any] | None) -> None:
    if example:
        content["example"] = example
    # Swagger UI lets the fields beside a reference hide all of its own.
    if {"$ref", "properties"} <= (schema := content["schema"]).keys():
        content["schema"] = {"allOf": [{"$ref": schema.pop("$ref")}, schema]}
