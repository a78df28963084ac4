"""Keeps an object in a process of its own, so that libraries share neither threads nor a log."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

_held = None  # in that process


class Apart:
    def __init__(self, make, *arguments):
        self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.pid = self._pool.submit(_make, make, arguments).result()

    def __getattr__(self, method):
        return lambda *arguments: self._pool.submit(_call, method, arguments).result()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()


def _make(make, arguments):
    global _held
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    _held = make(*arguments)
    return os.getpid()


def _call(method, arguments):
    return getattr(_held, method)(*arguments)
