"""What the frame's scripts call. Plain routes cost an idle page far less than Gradio's events."""

import json
from collections.abc import Callable, Coroutine, Mapping
from typing import Annotated, Any

from fastapi import APIRouter, Body, Request
from fastapi.routing import APIRoute
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from modules.services import Services
from modules.ui.failures import EXPECTED, explain
from modules.ui.frame.chat_list import ChatList
from modules.ui.frame.drawer import Drawer
from modules.ui.frame.regions import Region, Regions, View
from modules.ui.frame.top_bar import TopBar
from modules.ui.frame.transfers import add_transfer_routes
from modules.ui.panel import macros

Text = Annotated[str, Body()]


class _Explaining(APIRoute):
    """A refusal is an answer for the page to show, and no error for the browser to log."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explaining(request: Request) -> Response:
            try:
                return await handle(request)
            except EXPECTED as error:
                return JSONResponse({"problem": explain(error)})
            except HTTPException as error:  # an upload with too many files, or no room to spool it
                cause = error.__cause__
                problem = explain(cause) if isinstance(cause, OSError) else error.detail
                return JSONResponse({"problem": problem})

        return explaining


def frame_routes(services: Services, tabs_regions: Regions) -> APIRouter:
    router = APIRouter(prefix="/frame", route_class=_Explaining)
    drawer, chats = Drawer(services), ChatList(services)
    bar = TopBar(services, drawer)

    def chat_depends_on(view: View) -> object:
        revision = services.archive.store_of(view.chat).revision
        is_replying = services.conversations.is_replying(view.chat)
        return view.chat, revision, is_replying, id(services.manager.own)

    regions = {
        "chats": Region(chats.draw, chats.depends_on),
        "model": Region(bar.draw_model),
        "model-state": Region(bar.draw_state),
        "model-list": Region(bar.draw_models, bar.models_depend_on),
        "chat-facts": Region(bar.draw_chat, chat_depends_on),
        "setup-summary": Region(drawer.draw_summary, drawer.depends_on),
        "setup": Region(drawer.draw, drawer.depends_on),
        **tabs_regions,
    }

    @router.post("/news")
    def news(view: View, stamps: dict[str, int | None]) -> Response:
        drawn = {name: _news(regions[name], view, stamps[name]) for name in regions.keys() & stamps}
        return Response(json.dumps(drawn), media_type="application/json")

    @router.post("/act")
    def act(
        action: Text, subject: Text = "", chat: Text = "", text: Text = ""
    ) -> Mapping[str, str]:
        """The answer may name a chat to `open`, a `tab` to show, and something to `say`."""
        archive, conversations, manager = services.archive, services.conversations, services.manager
        match action:
            case "temporary":
                unused = archive.temporary.chats_where("leaf_id IS NULL")
                return {"open": unused[0].id if unused else archive.create(is_temporary=True)}
            case "chat-with":
                return {"open": conversations.start(chat, subject)}
            case "set-up":
                return {"open": drawer.change(chat, subject, text)}
            case "make-usual":
                archive.make_usual(drawer.setup_of(chat))
            case "read-ahead":
                services.ahead.turn(subject == "on")
            case "rename":
                archive.rename(chat, text)
            case "pin" | "unpin":
                archive.pin(chat, action == "pin")
            case "delete":
                conversations.delete(chat)
            case "restore":
                archive.restore(chat)
            case "load":
                return bar.load(subject)
            case "cancel-load":
                manager.cancel_load()
            case "unload":
                if model := manager.status.model:
                    manager.release(model.path)
        return {}

    add_transfer_routes(router, services)
    return router


def _news(region: Region, view: View, stamp: int | None) -> dict[str, Any] | None:
    """One that cannot be drawn says why, and leaves the others working."""
    try:
        return region.news(view, stamp)
    except EXPECTED as error:
        return {"stamp": None, "parts": [macros("parts").problem(explain(error))]}
