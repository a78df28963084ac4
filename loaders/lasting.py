"""Spares the garbage collector what is never freed. Standard library only."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def made_to_last() -> Iterator[None]:
    """Its sweeps of all that is made meanwhile would slow the start, and later stall replies."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
