"""An extension's app.py, through which a running server tells its own routes."""

from fastapi import Request, WebSocket
from fastapi.routing import iter_route_contexts
from starlette.routing import Mount

from modules.extensions.hooks import hook


def walk(table, prefix=""):
    for route in iter_route_contexts(table):
        path = prefix + (route.path or route.original_route.path)
        if isinstance(route.original_route, Mount):
            yield "GET", path + "/{file}"
            yield from walk(route.routes, path)
        else:
            yield from ((method, path) for method in route.methods or ["GET"])


@hook
def routes(router):
    @router.get("/table")
    def table(request: Request):
        return list(walk(request.app.routes))

    @router.websocket("/socket")
    async def socket(connection: WebSocket):
        await connection.accept()
