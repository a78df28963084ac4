"""Looks at processes that a test started, any of which may end between two questions."""

from contextlib import suppress

import psutil


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def command_of(process):
    with suppress(psutil.NoSuchProcess):
        return " ".join(process.cmdline())
    return ""


def family_of(process):
    with suppress(psutil.NoSuchProcess):
        return process.children(recursive=True)
    return []


def workers(pid=None):
    """The model workers that this process started itself, or the one with that id did."""
    return [each for each in psutil.Process(pid).children() if "runtime.worker" in command_of(each)]
