"""Runs vLLM's own server in this process."""

import secrets
import sys
from typing import Any


def serve(arguments: list[str]) -> None:
    from vllm.entrypoints.cli.main import main

    sys.argv[:] = ["vllm", *arguments]
    main()


class RequireKey:
    """vLLM's own check leaves some routes open, /invocations among them, which generates."""

    def __init__(self, app: Any) -> None:
        (key,) = (word.partition("=")[2] for word in sys.argv if word.startswith("--api-key="))
        self._app, self._expected = app, f"Bearer {key}".encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, self._expected):
            await self._app(scope, receive, send)
        elif scope["type"] == "http":
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
