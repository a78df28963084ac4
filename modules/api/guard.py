"""Stands in front of every route, Gradio's included, so that no route can be left open by mistake.

It checks the name that the server was called by, the web page that is calling, and the key.
"""

import re
from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.errors import LoadstoneError
from modules.api import sign_in
from modules.api.errors import error_response
from modules.api.lock import Lock
from modules.api.site import Site, is_foreign

UNKNOWN_HOST = "Loadstone does not answer to this name. Use localhost, or add it with --allow-host."
FOREIGN_PAGE = (
    "Loadstone answers only to its own page. --allow-origin lets another web page call the API."
)
NO_KEY = "This server needs its key, as `Authorization: Bearer KEY` or as `x-api-key: KEY`."
# Gradio's routes that read, store or fetch files. The page uses none of them.
_FILE_ROUTES = re.compile(r"/+gradio_api/+(file|proxy|upload|process_recording|vibe|deep_link)")
_RESPONSE_HEADERS = {
    # Nothing is loaded from another host, whatever a model writes. Gradio needs inline and eval.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'self'",
    # Over plain http, a browser does not say which site asks for a picture or a script.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(
        self, app: ASGIApp, site: Site, lock: Lock | None, is_ready: Callable[[], bool]
    ) -> None:
        self._app, self._site, self._lock, self._is_ready = app, site, lock, is_ready

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        guest = self._site.guest_origin(request.headers, scope["path"])

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message.setdefault("headers", [])
                _add_headers(MutableHeaders(scope=message), guest)
            await send(message)

        try:
            answer = await self._own_answer(request, bool(guest))
        except ClientDisconnect:
            return None
        return await (answer or self._app)(scope, receive, send_with_headers)

    async def _own_answer(self, request: Request, is_guest: bool) -> Response | None:
        """None lets the request in."""
        headers, path = request.headers, request.scope["path"]
        if not self._site.answers_to(headers):
            return _refusal(request, UNKNOWN_HOST, "forbidden")
        if is_foreign(headers) and not is_guest:
            return _refusal(request, FOREIGN_PAGE, "forbidden")
        if is_guest and request.method == "OPTIONS":  # which never carries the key
            return _preflight(headers)
        if self._lock and path == sign_in.PATH:
            return await sign_in.sign_in(request, self._lock)
        if self._lock and not sign_in.is_admitted(request, self._lock):
            return self._turn_away(request)
        if _FILE_ROUTES.match(path):
            return _refusal(request, "Loadstone does not serve or fetch files.", "forbidden")
        return None

    def _turn_away(self, request: Request) -> Response:
        if (request.method, request.scope["path"]) == ("GET", "/health"):
            status, code = ("ok", 200) if self._is_ready() else ("loading", 503)
            return JSONResponse({"status": status}, code)
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return sign_in.sign_in_page(request)
        problem = "That is not this server's key." if sign_in.keys_shown(request) else NO_KEY
        return _refusal(request, problem, "invalid_api_key")


def _refusal(request: Request, reason: str, code: str) -> Response:
    return error_response(LoadstoneError(reason, code), request.scope["path"])


def _preflight(asked: Headers) -> Response:
    granted = {
        "Access-Control-Allow-Methods": "GET, POST, PUT, DELETE",
        # The official clients add headers of their own, which change with their versions.
        "Access-Control-Allow-Headers": asked.get("access-control-request-headers", ""),
        "Access-Control-Allow-Private-Network": "true",
        "Access-Control-Max-Age": "600",
    }
    return Response(status_code=204, headers=granted)


def _add_headers(headers: MutableHeaders, guest: str | None) -> None:
    headers.update(_RESPONSE_HEADERS)
    del headers["Access-Control-Allow-Origin"]  # Gradio has looser rules of its own
    del headers["Access-Control-Allow-Credentials"]
    if guest:
        headers["Access-Control-Allow-Origin"] = guest
        headers["Access-Control-Expose-Headers"] = "Retry-After"
        headers.add_vary_header("Origin")
