"""Holds the headers and the body of every request to a size, whichever route it is for.

Starlette's own limit answers in plain text, which no protocol's client can show.
"""

from collections.abc import Mapping
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.errors import LoadstoneError
from modules.api.errors import error_response
from modules.progress import format_size

BODY_LIMIT = 64 * 2**20
HEAD_LIMIT = 64 * 2**10  # a browser sends the cookies of every other app on the host too


class Bounded:
    def __init__(self, app: ASGIApp, larger_bodies: Mapping[str, int]) -> None:
        """`larger_bodies` has the limits of the paths that take files."""
        self._app, self._larger_bodies = app, larger_bodies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = scope["path"]
        limit = self._larger_bodies.get(path, BODY_LIMIT)
        if _head_size(scope) > HEAD_LIMIT:
            return await error_response(_head_too_large(), path)(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > limit:
            return await error_response(_body_too_large(limit), path)(scope, receive, send)
        size, is_answered = 0, False

        async def receive_within_limit() -> Message:
            """A body in chunks shows its size only as it arrives."""
            nonlocal size, is_answered
            message = await receive()
            size += len(message.get("body", b""))
            if size <= limit:
                return message
            if not is_answered:
                is_answered = True
                await error_response(_body_too_large(limit), path)(scope, receive, send)
            return {"type": "http.disconnect"}

        async def send_unless_refused(message: Message) -> None:
            nonlocal is_answered
            if size <= limit:
                is_answered = True
                await send(message)

        with suppress(ClientDisconnect):
            await self._app(scope, receive_within_limit, send_unless_refused)
        return None


def _head_size(scope: Scope) -> int:
    address = len(scope["path"]) + len(scope["query_string"])
    return address + sum(len(name) + len(value) for name, value in scope["headers"])


def _head_too_large() -> LoadstoneError:
    return LoadstoneError(
        f"The request's address and headers are larger than {HEAD_LIMIT >> 10} KiB. "
        "In a browser, clear the cookies for this host.",
        "headers_too_large",
    )


def _body_too_large(limit: int) -> LoadstoneError:
    message = f"The request is larger than {format_size(limit)}. Send less at once."
    return LoadstoneError(message, "request_too_large")
