"""`tripwire.py FOLDER HOLD ARGUMENTS` is `loadstone ARGUMENTS`, with its steps noted in FOLDER.

A step is a change to a file in that folder, or the start of a process. At the step numbered HOLD it
waits to be killed, so that a kill can land between two calls that are microseconds apart.
"""

import itertools
import os
import sys
import threading
import time
from pathlib import Path

STEPS = "steps.txt"
_CHANGES = {"os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "sqlite3.connect"}


def lay(folder, hold):
    log = os.open(Path(folder, STEPS), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    numbers, turn = itertools.count(1), threading.RLock()

    def note(step, then=lambda: None):
        with turn:
            if is_held := next(numbers) == hold:
                then()
            os.write(log, f"{time.monotonic()} {ascii(step)[1:-1]}\n".encode())
            if is_held:
                threading.Event().wait()

    def audit(event, arguments):
        if event == "subprocess.Popen":
            note(f"{event} {arguments[1]}")
        elif event in _CHANGES and folder in str(arguments[0]):
            note(f"{event} {arguments[0]}")
        elif event == "open" and arguments[1] and arguments[2] & os.O_CREAT:
            path, _, flags = arguments
            if folder in str(path):  # it is held with the file made, but empty
                note(f"{event} {path}", lambda: os.open(path, flags))

    sys.addaudithook(audit)
    return note


if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[2])
    import server

    note = lay(sys.argv.pop(1), int(sys.argv.pop(1)))
    status = server.main()
    note("exit")
    sys.exit(status)
