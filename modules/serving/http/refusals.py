"""Turns a server's errors into ours, and keeps its key out of them."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from loaders.errors import LoadstoneError

LONGEST = 500  # of a server's own words
TOO_LONG = "context_length_exceeded"
BAD_ROLES = "invalid_template"
UNSUPPORTED = "unsupported_parameter"
UNREACHABLE = "server_unreachable"
NOT_THERE = "server_lacks_route"
# Another replica may do better. Any other code is the request's own fault.
SERVER_FAULTS = (UNREACHABLE, NOT_THERE, "server_failed", "server_busy", "key_refused")

# What reading an answer of the wrong shape raises.
ODD = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)

_SAYS_TOO_LONG = re.compile(
    r"context.length.exceeded|exceed\w{0,3}.(the )?(\w+ )?context|maximum (context|model) length"
    r"|longer than the (model's )?(context|maximum)|(prompt|input) is too long|context window",
    re.IGNORECASE,
)
_SAYS_BAD_ROLES = re.compile(
    r"must alternate|system (role|message).{0,20}(not supported|must be)|no user query"
    r"|(first message|start) .{0,30}user",
    re.IGNORECASE,
)
KEY_PART = 8  # characters of a key that give away too much of it


def refusal(host: str, status: int, body: Any) -> LoadstoneError:
    """`status` is 200 for an error that came in place of an answer."""
    if isinstance(body, bytes):
        body = body.decode(errors="replace")
        with suppress(ValueError, RecursionError):
            body = json.loads(body)
    said, whole = _words(body), str(body)
    status = _stated_status(body) if status == 200 else status
    if 300 <= status < 400:
        advice = "That is not followed, since the key would go along. Give the final address."
        return LoadstoneError(f"{host} redirects elsewhere. {advice}", "server_failed")
    if status in (401, 403):
        code, subject = "key_refused", "refused the key, or wants one"
    elif status == 429:
        code, subject = "server_busy", "is too busy"
    elif _SAYS_TOO_LONG.search(whole):
        code, subject = TOO_LONG, "found the prompt too long"
    elif _SAYS_BAD_ROLES.search(whole):
        code, subject = BAD_ROLES, "refused the order of the messages"
    elif status in (404, 405):
        code, subject = NOT_THERE, "has no such route or model"
    elif status in (502, 503, 504):
        code, subject = UNREACHABLE, "is not ready"
    elif status == 501:
        code, subject = UNSUPPORTED, "cannot do that"
    elif 400 <= status < 500 and status != 408:
        code, subject = "invalid_request", "refused the request"
    else:
        code, subject = "server_failed", "failed"
    return LoadstoneError(f"{host} {subject} (HTTP {status}){f': {said}' if said else '.'}", code)


def odd_answer(host: str) -> LoadstoneError:
    message = f"{host} did not answer as the OpenAI API does. Check the address."
    return LoadstoneError(message, "server_failed")


def too_much(host: str, limit: str) -> LoadstoneError:
    return LoadstoneError(f"{host} sent more than {limit} in one answer.", "server_failed")


def without_key(text: str, key: str) -> str:
    """A server may echo it whole, escaped, or with its middle left out."""
    if len(key) < KEY_PART:
        return re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", "[key]", text) if key else text
    parts = {
        spelling[start : start + KEY_PART]
        for spelling in (key, quote(key, safe=""))
        for start in range(len(spelling) - KEY_PART + 1)
    }
    return re.sub(r"\S+", lambda w: "[key]" if any(p in w[0] for p in parts) else w[0], text)


def plain(text: str) -> str:
    """A server's words, fit to be printed in a terminal."""
    return "".join(filter(str.isprintable, " ".join(text.split(maxsplit=LONGEST))[:LONGEST]))


def _words(body: Any) -> str:
    while isinstance(body, dict):
        body = body.get("error") or body.get("message") or body.get("detail") or ""
    text = plain(str(body))
    return "" if text.startswith("<") else text  # a proxy's page


def _stated_status(body: Any) -> int:
    match body:
        case {"error": {"code": int(code)}} | {"code": int(code)} if 400 <= code < 600:
            return code
        case {"error": {"type": "invalid_request_error"}}:
            return 400
    return 500
