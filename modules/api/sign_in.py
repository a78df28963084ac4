"""How a client shows the key in a header, and how a browser trades it for a cookie."""

import functools
import re
from pathlib import Path
from urllib.parse import parse_qsl, quote

import jinja2
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from loaders.errors import LoadstoneError
from modules.api.credentials import PASS_SECONDS, Credentials
from modules.api.site import is_foreign, own_origin

PATH, OUT_PATH = "/sign-in", "/sign-out"
WRONG_KEY = "That is not this server's key."
_CHALLENGE = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
FORM_LIMIT = 2**14
_LOCAL_ADDRESS = re.compile(r"/(?![/\\])[!-~]*")


def keys_shown(request: Request) -> list[str]:
    """OpenAI's clients send a bearer token, and Anthropic's a header of their own."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    bearer = token if scheme.lower() == "bearer" else ""
    return [key for key in (bearer, request.headers.get("x-api-key")) if key]


def is_admitted(request: Request, credentials: Credentials) -> bool:
    # A page on another port is sent with our cookie too, and must show the key itself.
    if credentials.is_pass(_pass_shown(request)) and not is_foreign(request.headers):
        return True
    return credentials.has_key(keys_shown(request), _address(request))


async def sign_in(request: Request, credentials: Credentials) -> Response:
    if request.method == "POST":
        form = await _read_form(request)
        target = form["next"] if _LOCAL_ADDRESS.fullmatch(form.get("next", "")) else "/"
        try:
            if not credentials.has_key([form.get("key", "")], _address(request)):
                return _page(target, WRONG_KEY)
        except LoadstoneError as error:
            return _page(target, str(error), 429)
    elif credentials.take_ticket(request.query_params.get("ticket", "")):
        target = "/"
    else:
        return RedirectResponse("/", 303)
    response = RedirectResponse(target, 303)
    response.set_cookie(
        _cookie_name(request),
        await run_in_threadpool(credentials.issue_pass),
        max_age=PASS_SECONDS,
        secure=own_origin(request.headers).startswith("https:"),
        httponly=True,
        samesite="lax",  # a link to a chat from another site still opens it
    )
    return response


async def sign_out(request: Request, credentials: Credentials) -> Response:
    await run_in_threadpool(credentials.revoke_pass, _pass_shown(request))
    response = RedirectResponse("/", 303)
    response.delete_cookie(_cookie_name(request))
    return response


def sign_in_page(request: Request) -> Response:
    """It stands in for the page that was asked for, and leads back there."""
    query = request.scope["query_string"].decode("latin-1")
    return _page(quote(request.scope["path"], errors="replace") + (f"?{query}" if query else ""))


def _address(request: Request) -> str:
    """uvicorn takes it from X-Forwarded-For, if the proxy is on this machine."""
    return request.client.host if request.client else ""


def _pass_shown(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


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


def _page(target: str, problem: str = "", status: int = 401) -> Response:
    return HTMLResponse(_template().render(target=target, problem=problem), status, _CHALLENGE)


@functools.cache
def _template() -> jinja2.Template:
    """It has the page's own look, inline, since nothing else is served without the key."""
    here = Path(__file__).parent
    loader = jinja2.FileSystemLoader([here, here.parent / "ui" / "static"])
    return jinja2.Environment(loader=loader, autoescape=True).get_template("sign_in.html")
