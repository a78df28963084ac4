"""Joins the API and the page behind the guard, and serves them from a thread."""

import mimetypes
import socket
import threading
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI
from starlette.responses import RedirectResponse

from loaders.errors import LoadstoneError
from modules.api import sign_in
from modules.api.bounds import HEAD_LIMIT, Bounded
from modules.api.credentials import Credentials
from modules.api.guard import Guard
from modules.api.metrics import Counted
from modules.api.queue import USUAL_LIMIT
from modules.api.routes import NO_TELEMETRY, create_api
from modules.api.site import Site
from modules.cli.access import Access
from modules.services import Services
from modules.storage.records import Records


def create_app(
    services: Services, is_ready: Callable[[], bool], scratch: str | None, queue_length: int | None
) -> FastAPI:
    """With no `scratch` folder for the page, it is the API alone."""
    # Windows' registry may call these plain text, which a browser would then refuse.
    mimetypes.add_type("text/javascript", ".js")
    mimetypes.add_type("text/css", ".css")
    # First, since the page takes every other path.
    app = create_api(services, is_ready, queue_length or USUAL_LIMIT)
    if scratch:
        from modules.ui.intake import LARGER_BODIES
        from modules.ui.page import mount_page  # and with it Gradio

        mount_page(app, services, scratch, telemetry=NO_TELEMETRY)
        app.add_middleware(Bounded, larger_bodies=LARGER_BODIES)
    else:
        app.add_route("/", lambda _: RedirectResponse("/docs"))
        app.add_middleware(Bounded, larger_bodies={})
    return app


class WebServer:
    def __init__(
        self,
        listener: socket.socket,
        app: FastAPI,
        services: Services,
        access: Access,
        is_ready: Callable[[], bool],
    ) -> None:
        passes = Records(services.database, "sign_in")
        self._credentials = Credentials(access.key, passes) if access.key else None
        site = Site(access.hosts, access.origins, takes_numbers=bool(access.key))
        guarded = Guard(app, site, self._credentials, is_ready)
        counted = Counted(guarded, app.state.metrics, app.state.public_paths)
        config = uvicorn.Config(counted, log_config=None, access_log=False, http="h11", ws="none")
        config.h11_max_incomplete_event_size = 4 * HEAD_LIMIT  # past it, the refusal says less
        config.timeout_keep_alive = 120  # clients reuse an idle connection for uvicorn's whole 5 s
        # asyncio leaves this off for such a socket, and each response then waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)

    def entrance(self) -> str:
        """A path that opens the page without asking for the key, once."""
        ticket = self._credentials and self._credentials.issue_ticket()
        return f"{sign_in.PATH}?ticket={ticket}" if ticket else ""

    def __enter__(self) -> "WebServer":
        self._thread.start()
        while not self._server.started:
            self._check_alive(0.02)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.should_exit = True  # open pages never hang up, so nothing waits for them

    def wait(self) -> None:
        """Returns when the user interrupts."""
        try:
            while True:
                self._check_alive(0.5)  # Windows delivers Ctrl+C only between waits
        except KeyboardInterrupt:
            return

    def _check_alive(self, seconds: float) -> None:
        self._thread.join(seconds)
        if not self._thread.is_alive():
            raise LoadstoneError("The web server stopped. Add --verbose to see why.")
