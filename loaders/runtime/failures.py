"""Reports an exception as a request's final event."""

import traceback

from loaders.errors import LoadstoneError
from loaders.protocol import Failure


def as_failure(error: Exception) -> Failure:
    if isinstance(error, LoadstoneError):
        return Failure(str(error), error.code)
    traceback.print_exception(error)  # to the worker's log
    summary = str(error).strip().split("\n\n")[0][:600]
    return Failure(f"{type(error).__name__}: {summary}", "engine_error")
