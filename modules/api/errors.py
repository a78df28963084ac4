"""Our errors, with the status and in the shape that each protocol's clients expect."""

from typing import Any

from pydantic import BaseModel
from starlette.responses import JSONResponse

from loaders.errors import LoadstoneError
from loaders.protocol import well_formed

LONGEST_MESSAGE = 4000
STATUS_BY_CODE = {
    "invalid_request": 400,
    "unsupported_parameter": 400,
    "context_length_exceeded": 400,
    "invalid_template": 400,
    "invalid_preset": 400,
    "cache_unsupported": 400,
    "model_unsupported": 400,
    "model_damaged": 400,
    "not_a_chat_model": 400,
    "repack_refused": 400,
    "bad_file": 400,
    "invalid_api_key": 401,
    "forbidden": 403,
    "model_not_found": 404,
    "receipt_not_found": 404,
    "download_not_found": 404,
    "unknown_route": 404,
    "busy": 409,
    "request_too_large": 413,
    "queue_full": 429,
    "server_busy": 429,
    "too_many_wrong_keys": 429,
    "headers_too_large": 431,
    "download_failed": 502,
    "key_refused": 502,
    "server_failed": 502,
    "server_lacks_route": 502,
    "server_unreachable": 502,
    "does_not_fit": 503,
    "no_model": 503,
    "model_unloaded": 503,
    "store_failed": 503,
    "cancelled": 503,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_ANTHROPIC_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    431: "request_too_large",
}


class Problem(BaseModel):
    message: str
    type: str
    param: str | None = None
    code: str


class ErrorBody(BaseModel):
    error: Problem


def invalid(param: str, problem: str) -> LoadstoneError:
    return LoadstoneError(f"{param} {problem}", "invalid_request", param)


def unsupported(param: str, advice: str = "Leave it out.") -> LoadstoneError:
    return LoadstoneError(f"{param} is not supported. {advice}", "unsupported_parameter", param)


def is_anthropic(path: str) -> bool:
    return f"{path}/".startswith("/v1/messages/")


def error_body(error: LoadstoneError, path: str) -> dict[str, Any]:
    status = STATUS_BY_CODE.get(error.code, 500)
    param = error.param and _shortened(error.param)
    problem = {"message": _shortened(str(error)), "param": param, "code": error.code}
    if is_anthropic(path):
        kind = _ANTHROPIC_TYPES.get(status, "api_error")
        return {"type": "error", "error": {"type": kind, **problem}}
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"type": "rate_limit_error" if status == 429 else kind, **problem}}


def error_response(error: LoadstoneError, path: str) -> JSONResponse:
    status = STATUS_BY_CODE.get(error.code, 500)
    return JSONResponse(error_body(error, path), status, _HEADERS.get(status))


def _shortened(text: str) -> str:
    """It may quote the request. The advice comes at its end."""
    half = LONGEST_MESSAGE // 2
    return well_formed(f"{text[:half]}…{text[-half:]}" if len(text) > LONGEST_MESSAGE else text)
