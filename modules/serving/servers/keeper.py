"""Runs a command, and ends all that it started once it stops or this one's input ends.

The input ends when the app does, however that comes about, so no server is left holding a GPU.
This file is run as a program, and imports nothing of ours.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

GRACE_SECONDS = 3  # for a server to give back its shared memory
SIGNALLED = 128  # as a shell reports it: this plus the signal's number
_SET_CHILD_SUBREAPER = 36


def main() -> None:
    if sys.platform == "linux":  # a daemon, as Ray starts them, then stays among our children
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_over = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_over.set())
    server = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL)

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    for wait in (lambda: os.read(0, 1), server.wait):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    is_over.wait()
    family = psutil.Process().children(recursive=True)  # elsewhere, orphans cannot be found later
    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_SECONDS)
    server.kill()
    status = server.wait()
    while family := [*filter(_is_alive, {*family, *psutil.Process().children(recursive=True)})]:
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(family, timeout=0.1)
    os._exit(status if status >= 0 else SIGNALLED - status)


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


if __name__ == "__main__":
    main()
