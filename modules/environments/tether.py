"""A script that runs a command, and ends all that it started once its own input closes.

The app holds the other end of that input, so not even killing the app leaves pip or a compiler
behind. Standard library only.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 2


def run(command: list[str]) -> int:
    """The exit status, as a shell gives it."""
    is_over = threading.Event()

    def after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    # A pip that is stopped would leave gigabytes of downloads in the temporary folder.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        variables = os.environ | {"TMPDIR": scratch}
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=variables, process_group=0)
        try:
            for wait in (child.wait, lambda: os.read(0, 1)):
                threading.Thread(target=after, args=(wait,), daemon=True).start()
            is_over.wait()
        finally:
            _end_all(child)
        status = child.wait()
    return 128 - status if status < 0 else status


def _end_all(child: "subprocess.Popen[bytes]") -> None:
    if sys.platform == "win32":
        if child.poll() is None:
            kill = ["taskkill", "/T", "/F", "/PID", str(child.pid)]
            subprocess.run(kill, stdin=subprocess.DEVNULL, capture_output=True)
        return
    with suppress(ProcessLookupError, PermissionError):  # none is left
        # Ninja gives each compiler a group of its own, and passes this signal on to them.
        os.killpg(child.pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            os.killpg(child.pid, 0)
        os.killpg(child.pid, signal.SIGKILL)


if __name__ == "__main__":
    sys.exit(run(sys.argv[1:]))
