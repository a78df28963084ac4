"""How a client shows the key in a header, and how a browser trades it for a cookie."""

import functools
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote

import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from modules.api.lock import PASS_SECONDS, Lock
from modules.api.site import is_foreign, own_origin

PATH = "/sign-in"
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
FORM_LIMIT = 2**14
_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def keys_shown(request: Request) -> list[str]:
    """OpenAI's clients send a bearer token, and Anthropic's a header of their own."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    bearer = token if scheme.lower() == "bearer" else ""
    return [key for key in (bearer, request.headers.get("x-api-key")) if key]


def is_admitted(request: Request, lock: Lock) -> bool:
    if any(map(lock.is_key, keys_shown(request))):
        return True
    # A page on another port is sent with our cookie too, and must show the key itself.
    token = request.cookies.get(_cookie_name(request), "")
    return lock.is_pass(token) and not is_foreign(request.headers)


async def sign_in(request: Request, lock: Lock) -> Response:
    if request.method == "POST":
        form = await _read_form(request)
        target = form["next"] if _LOCAL_ADDRESS.fullmatch(form.get("next", "")) else "/"
        if not lock.is_key(form.get("key", "")):
            return _page(target, is_wrong=True)
    elif lock.take_ticket(request.query_params.get("ticket", "")):
        target = "/"
    else:
        return RedirectResponse("/", 303)
    response = RedirectResponse(target, 303)
    response.set_cookie(
        _cookie_name(request),
        await run_in_threadpool(lock.issue_pass),
        max_age=PASS_SECONDS,
        secure=own_origin(request.headers).startswith("https:"),
        httponly=True,
        samesite="lax",  # a link to a chat from another site still opens it
    )
    return response


def sign_in_page(request: Request) -> Response:
    """It stands in for the page that was asked for, and leads back there."""
    query = request.scope["query_string"].decode("latin-1")
    return _page(quote(request.scope["path"], errors="replace") + (f"?{query}" if query else ""))


def _cookie_name(request: Request) -> str:
    """Two servers on one host would otherwise sign each other's browsers out."""
    port = own_origin(request.headers).rpartition(":")[2]
    return f"loadstone-{port}" if port.isdecimal() else "loadstone"


async def _read_form(request: Request) -> dict[str, str]:
    body = b""
    async for block in request.stream():
        if len(body := body + block) > FORM_LIMIT:
            return {}
    return dict(parse_qsl(body.decode("latin-1")))


def _page(target: str, is_wrong: bool = False) -> Response:
    return HTMLResponse(_template().render(target=target, is_wrong=is_wrong), 401, _CHALLENGE)


@functools.cache
def _template() -> jinja2.Template:
    """It has the page's own look, inline, since nothing else is served without the key."""
    here = Path(__file__).parent
    loader = jinja2.FileSystemLoader([here, here.parent / "ui" / "static"])
    return jinja2.Environment(loader=loader, autoescape=True).get_template("sign_in.html")
