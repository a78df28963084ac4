"""Keeps glibc from holding the memory of weights that have been packed. Elsewhere, does nothing."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from loaders.memory import MIB

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
SETTLED_THRESHOLD = 32 * MIB  # as far as glibc raises it unasked, which it stops once it is set


def return_freed_memory() -> None:
    _call("malloc_trim", 0)


@contextmanager
def leaving_no_gaps() -> Iterator[None]:
    """Meanwhile, each large block is a mapping of its own.

    Gaps between packed matrices add up to the unpacked model, and forwards would fill them again.
    It cannot stay so: mapping each forward's scratch anew is five times slower.
    """
    _call("mallopt", M_MMAP_THRESHOLD, MIB)
    try:
        yield
    finally:
        _call("mallopt", M_MMAP_THRESHOLD, SETTLED_THRESHOLD)
        _call("mallopt", M_TRIM_THRESHOLD, 2 * SETTLED_THRESHOLD)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux" and (function := getattr(ctypes.CDLL(None), name, None)):
        function(*arguments)
