"""Reports an exception as a request's final event."""

import re
import traceback

from loaders.errors import LoadstoneError
from loaders.protocol import Failure

OUT_OF_MEMORY = re.compile(
    r"out of memory|(failed|unable) to allocate|not allocate|n't allocate", re.I
)


def as_failure(error: Exception) -> Failure:
    if isinstance(error, LoadstoneError):
        return Failure(str(error), error.code, error.param)
    # Each library has an error of its own for this, or none.
    is_memory = isinstance(error, MemoryError) or OUT_OF_MEMORY.search(str(error))
    traceback.print_exception(error)  # to the worker's log
    summary = str(error).strip().split("\n\n")[0][:600]
    return Failure(
        f"{type(error).__name__}: {summary}", "out_of_memory" if is_memory else "engine_error"
    )
