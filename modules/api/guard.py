"""Stands in front of every route, Gradio's included, so that no route can be left open by mistake.

It checks the name that the server was called by, the web page that is calling, and the key.
"""

from collections.abc import Callable

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.errors import LoadstoneError
from modules.api import sign_in
from modules.api.credentials import Credentials
from modules.api.errors import error_response
from modules.api.site import Site, is_api, is_foreign

UNKNOWN_HOST = "Loadstone does not answer to this name. Use localhost, or add it with --allow-host."
FOREIGN_PAGE = (
    "Loadstone answers only to its own page. --allow-origin lets another web page call the API."
)
NO_KEY = "This server needs its key, as `Authorization: Bearer KEY` or as `x-api-key: KEY`."
_RESPONSE_HEADERS = {
    # Nothing is loaded from another host, whatever a model writes. Gradio needs inline and eval.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "object-src 'none'; frame-ancestors 'none'; form-action 'self'; base-uri 'self'",
    # Over plain http, a browser does not say which site asks for a picture or a script.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        site: Site,
        credentials: Credentials | None,
        is_ready: Callable[[], bool],
    ) -> None:
        """With no `credentials`, nobody is asked for a key."""
        self._app, self._site, self._is_ready = app, site, is_ready
        self._credentials = credentials

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        guest = self._site.guest_origin(request.headers, scope["path"])

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message.setdefault("headers", [])
                _add_headers(headers := MutableHeaders(scope=message), guest)
                if self._credentials and not is_api(scope["path"]):
                    headers["X-Can-Sign-Out"] = "true"
            await send(message)

        try:
            answer = await self._own_answer(request, bool(guest))
        except LoadstoneError as error:
            answer = error_response(error, scope["path"])
        except ClientDisconnect:
            return None
        return await (answer or self._app)(scope, receive, send_with_headers)

    async def _own_answer(self, request: Request, is_guest: bool) -> Response | None:
        """None lets the request in."""
        headers, path, credentials = request.headers, request.scope["path"], self._credentials
        if not self._site.answers_to(headers):
            raise LoadstoneError(UNKNOWN_HOST, "forbidden")
        if is_foreign(headers) and not is_guest:
            raise LoadstoneError(FOREIGN_PAGE, "forbidden")
        if is_guest and request.method == "OPTIONS":  # which never carries the key
            return _preflight(headers)
        if not credentials:
            return None
        if path == sign_in.PATH:
            return await sign_in.sign_in(request, credentials)
        if (request.method, path) == ("POST", sign_in.OUT_PATH):
            return await sign_in.sign_out(request, credentials)
        return None if sign_in.is_admitted(request, credentials) else self._turn_away(request)

    def _turn_away(self, request: Request) -> Response:
        if (request.method, request.scope["path"]) == ("GET", "/health"):
            status, code = ("ok", 200) if self._is_ready() else ("loading", 503)
            return JSONResponse({"status": status}, code)
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            return sign_in.sign_in_page(request)
        problem = sign_in.WRONG_KEY if sign_in.keys_shown(request) else NO_KEY
        raise LoadstoneError(problem, "invalid_api_key")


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
