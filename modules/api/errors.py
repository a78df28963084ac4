"""Our errors, in OpenAI's shape and with its statuses."""

from typing import Any

from starlette.responses import JSONResponse

from loaders.errors import LoadstoneError

STATUS_BY_CODE = {
    "invalid_request": 400,
    "unsupported_parameter": 400,
    "context_length_exceeded": 400,
    "invalid_template": 400,
    "model_unsupported": 400,
    "model_damaged": 400,
    "forbidden": 403,
    "model_not_found": 404,
    "unknown_route": 404,
    "request_too_large": 413,
    "does_not_fit": 503,
    "no_model": 503,
    "model_unloaded": 503,
    "cancelled": 503,
}


def error_body(error: LoadstoneError) -> dict[str, Any]:
    kind = "invalid_request_error" if STATUS_BY_CODE.get(error.code, 500) < 500 else "server_error"
    # The message may quote half a surrogate pair from the request, which has no UTF-8.
    message = str(error).encode(errors="replace").decode()
    return {"error": {"message": message, "type": kind, "param": None, "code": error.code}}


def error_response(error: LoadstoneError) -> JSONResponse:
    return JSONResponse(error_body(error), STATUS_BY_CODE.get(error.code, 500))
