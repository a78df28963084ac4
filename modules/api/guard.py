"""Stands in front of every route, Gradio's included, and lets in only this machine's own pages.

A web page can reach a local port by pointing its own name at 127.0.0.1, which the Host check
stops, or by posting across origins, which the Origin check stops.
"""

import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.errors import LoadstoneError
from modules.api.errors import error_response

# Any port, so that an SSH tunnel works.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)
# Gradio's routes that read, store or fetch files. The page uses none of them.
_FILE_ROUTES = re.compile(r"/+gradio_api/+(file|proxy|upload|process_recording|vibe|deep_link)")
_RESPONSE_HEADERS = {
    # Nothing is loaded from another host, whatever a model writes. Gradio needs inline and eval.
    "Content-Security-Policy": "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; "
    "frame-ancestors 'none'; form-action 'self'; base-uri 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_RESPONSE_HEADERS)
            await send(message)

        if scope["type"] != "lifespan" and (reason := _refusal(scope)):
            await error_response(LoadstoneError(reason, "forbidden"), scope["path"])(
                scope, receive, send
            )
        else:
            await self._app(scope, receive, send_with_headers)


def _refusal(scope: Scope) -> str | None:
    headers = Headers(scope=scope)
    host, origin = headers.get("host", ""), headers.get("origin")
    if not _LOOPBACK.fullmatch(host):
        return "Loadstone answers only to localhost and 127.0.0.1."
    if origin is not None and origin.lower() != f"http://{host.lower()}":
        return "Loadstone answers only to its own page, not to other web pages."
    # Pictures and scripts are requested without an Origin. Following a link here is fine.
    foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    if foreign and headers.get("sec-fetch-mode") != "navigate":
        return "Loadstone answers only to its own page, not to other web pages."
    if _FILE_ROUTES.match(scope["path"]):
        return "Loadstone does not serve or fetch files."
    return None
