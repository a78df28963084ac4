"""What the browser needs before Gradio has started: its scripts, the theme, and a manifest."""

from fastapi import APIRouter
from starlette.datastructures import MutableHeaders
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from modules.ui.panel import FOLDER

ICON_SIZES = (192, 512)
KEEP = "private, max-age=31536000, immutable"
MANIFEST_LINK = b'<link rel="manifest"'
MANIFEST = {
    "id": "/",
    "name": "Loadstone",
    "short_name": "Loadstone",
    "description": "Chat with language models on your own computer.",
    "start_url": "/",
    "display": "standalone",
    "background_color": "#eceeee",
    "theme_color": "#eceeee",
    "icons": [
        {"src": f"/icon-{size}.png", "sizes": f"{size}x{size}", "type": "image/png"}
        for size in ICON_SIZES
    ],
}


def window_routes() -> APIRouter:
    router = APIRouter()

    @router.get("/manifest.json")
    async def manifest() -> Response:
        return JSONResponse(MANIFEST, media_type="application/manifest+json")

    @router.get("/icon-{size:int}.png")
    async def icon(size: int) -> Response:
        if size not in ICON_SIZES:
            return Response(status_code=404)
        return FileResponse(FOLDER / "static" / f"icon-{size}.png")

    return router


class EarlyHead:
    """Adds to the page's own head. Gradio's `head` arrives after the first paint."""

    def __init__(self, app: ASGIApp, head: str) -> None:
        self._app, self._head = app, head.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_head(message: Message) -> None:
            if message["type"] == "http.response.start":
                del MutableHeaders(scope=message)["content-length"]
            elif body := message.get("body"):
                # Unless told to, a browser asks for the manifest without its sign-in cookie.
                body = body.replace(
                    MANIFEST_LINK, MANIFEST_LINK + b' crossorigin="use-credentials"'
                )
                message["body"] = body.replace(b"</head>", self._head + b"</head>", 1)
            await send(message)

        is_page = scope["type"] == "http" and scope["path"] == "/"
        if is_page:
            del MutableHeaders(scope=scope)["accept-encoding"]
        await self._app(scope, receive, send_with_head if is_page else send)


class KeptAssets:
    """Gradio's scripts and styles are named by their hashes, so a browser need fetch each once.

    Gradio would compress them afresh each time, which takes longer than to send them as they are.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_to_keep(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] == 200:
                MutableHeaders(scope=message)["Cache-Control"] = KEEP
            await send(message)

        is_asset = scope["type"] == "http" and scope["path"].startswith("/assets/")
        if is_asset:
            del MutableHeaders(scope=scope)["accept-encoding"]
        await self._app(scope, receive, send_to_keep if is_asset else send)
