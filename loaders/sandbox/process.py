"""Our end of the sandbox, and its limits. Standard library only."""

import atexit
import functools
import json
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

MAX_SECONDS = 5  # for one prompt or one grammar
MAX_MEBIBYTES = 512  # only Linux holds a process to this
ANSWER = "answer: "  # sets it apart from what the system or a library prints

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from loaders.sandbox.program import main; main()"
)


class Overrun(Exception):
    """Its text says which limit was passed."""


class Sandbox:
    """Its process starts when it is needed, and ends at the latest when ours does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self.close()
                utf8 = f"-Xutf8={sys.flags.utf8_mode}"  # so that it spells paths as we do
                path = json.dumps([*map(str, sys.path)])
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-Wignore", utf8, "-c", _START, path],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            return self._process

    def close(self) -> None:
        with self._lock:
            if process := self._process:
                self._process = None
                with suppress(OSError), process:
                    process.kill()

    def run(self, module: str, *arguments: Any) -> Any:
        """What that module's `run` returns. Both ways, the values are JSON."""
        order = json.dumps([MAX_SECONDS, MAX_MEBIBYTES, module, arguments]).encode()
        match self._exchange(order):
            case ["result", result]:
                return result
            case ["memory"]:
                self.close()  # or it would keep what it took
            case ["ended", words] if "Timeout (" in words:
                raise Overrun(f"it ran for more than {MAX_SECONDS} seconds")
            case ["ended", words] if "memory allocation of" not in words:  # as Rust says
                last_words = words.strip().rpartition("\n")[2][:200]
                raise Overrun(last_words or "it is nested too deeply, or its process was ended")
        raise Overrun(f"it needs more than {MAX_MEBIBYTES} MiB of memory")

    def _exchange(self, order: bytes) -> Any:
        with self._lock:
            process, said = self.start(), []
            assert process.stdin
            assert process.stdout
            try:
                with suppress(OSError):  # it has ended, and may have said why
                    process.stdin.write(order + b"\n")
                    process.stdin.flush()
                for line in process.stdout:
                    if line.startswith(ANSWER.encode()) and line.endswith(b"\n"):
                        return json.loads(line[len(ANSWER) :])
                    said.append(line)
                self.close()
                return ["ended", b"".join(said).decode(errors="replace")]
            except BaseException:  # its answer must not be taken for the next one's
                self.close()
                raise


@functools.cache
def shared_sandbox() -> Sandbox:
    """A worker has one."""
    sandbox = Sandbox()
    atexit.register(sandbox.close)
    return sandbox
