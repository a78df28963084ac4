"""What the page's routes and Gradio's are given.

Gradio has routes that read, store and fetch files, and a new version may add more. So only those
that carry events and components' code are open, and no event may name a file.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from loaders.errors import LoadstoneError
from modules.json_bodies import parse_body
from modules.moving.zips import LARGEST_TOTAL

EVENT_LIMIT = 256 * 2**20  # an event holds its files as base64, while a backup goes to the disk
LARGER_BODIES = {"/gradio_api/queue/join": EVENT_LIMIT, "/frame/import-files": LARGEST_TOTAL}
LARGEST_INTEGER = 2**53  # that a script can write, which SQLite takes too
NO_FILES = "Loadstone does not serve or fetch files."

_EVENTS = r"queue/join|queue/data|cancel|reset|component_server|(?:heartbeat|run)/[\w-]+"
# Of a component that an extension takes from another package.
_COMPONENT_CODE = r"custom_component/[0-9a-f]{64}/client/[a-z]{1,20}/[A-Za-z0-9_][\w.-]{0,60}"
_CLOSED = re.compile(
    rf"/+(?:login|monitoring|pwa_icon|gradio_api/(?!(?:{_EVENTS}|{_COMPONENT_CODE})/?\Z))"
)
# No asset has such a name, and Gradio would hand it to the file system.
_ODD_ASSET = re.compile(r"/(?:assets|static|svelte)/(?![\w./@+-]{1,200}\Z)", re.ASCII)
_TAKES_JSON = re.compile(r"/(?:gradio_api|frame|conversation|notebook)/")
_TAKES_FILES = ("/frame/import-files", "/conversation/attach")


class Intake:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope.get("path", "")
        try:
            if _CLOSED.match(path) or _ODD_ASSET.match(path):
                raise LoadstoneError(NO_FILES, "forbidden")
            if _TAKES_JSON.match(path) and scope["method"] == "POST" and path not in _TAKES_FILES:
                body = _checked(await Request(scope, receive).body(), path)
                MutableHeaders(scope=scope)["content-type"] = "application/json"
                receive = _beginning_with(body, receive)
        except LoadstoneError as error:
            status = {"forbidden": 403, "request_too_large": 413}.get(error.code, 400)
            refusal = JSONResponse({"error": {"message": str(error), "code": error.code}}, status)
            return await refusal(scope, receive, send)
        return await self._app(scope, receive, send)


def _checked(data: bytes, path: str) -> bytes:
    is_event = path.startswith("/gradio_api/")  # which may hold any number that a user typed
    for part in _parts(body := parse_body(data)):
        match part:
            case {"_type": "gradio.FileData"}:  # which Gradio would copy or download
                raise LoadstoneError(NO_FILES, "forbidden")
            case int() if abs(part) > LARGEST_INTEGER and not is_event:
                raise LoadstoneError("The body holds too large a number.", "invalid_request")
    return json.dumps(body).encode()


def _parts(body: dict[str, Any]) -> Iterator[Any]:
    unseen: list[Any] = [body]
    while unseen:
        yield (part := unseen.pop())
        if isinstance(part, dict | list):
            unseen += part.values() if isinstance(part, dict) else part


def _beginning_with(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
