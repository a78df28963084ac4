"""Our end of the sandbox, and its limits. Standard library only."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import closing, suppress
from datetime import datetime
from typing import Any

from loaders.errors import LoadstoneError

MAX_SOURCE = 256_000  # characters; the longest real templates have about 20,000
MAX_SECONDS = 5  # for one prompt, compiling included
MAX_MEBIBYTES = 512  # only Linux holds a process to this
MAX_ADDED = 1_000_000  # characters that a template may add to what it is given

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from loaders.sandbox.program import main; main()"
)


class TemplateRefusal(LoadstoneError):
    """The template fails on these messages, within its limits. It may take others."""


class Sandbox:
    """Its process starts when it is needed, and ends at the latest when ours does."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if not self._process or self._process.poll() is not None:
                self.close()
                path = json.dumps([*map(str, sys.path)])
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-W", "ignore", "-c", _START, path],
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

    def render(self, source: str, variables: Mapping[str, Any], now: datetime) -> str:
        if len(source) > MAX_SOURCE:
            raise _failure(f"it is longer than {MAX_SOURCE:,} characters")
        # Tools may be indented, and a message may be both escaped and repeated.
        given = 2 * len(str(variables.get("messages"))) + 8 * len(str(variables.get("tools")))
        order = [MAX_SECONDS, MAX_MEBIBYTES, source, variables, now.isoformat(), MAX_ADDED + given]
        match self._exchange(json.dumps(order).encode()):
            case ["text", str(text)]:
                return text
            case ["refused", cause]:
                raise _failure(cause, TemplateRefusal)
            case ["output", _]:
                raise _failure(f"it adds more than {MAX_ADDED:,} characters to the chat")
            case ["memory", _]:
                self.close()  # or it would keep what it took
                raise _failure(f"it needs more than {MAX_MEBIBYTES} MiB of memory")
            case ["ended", str(words)] if words.startswith("Timeout"):
                raise _failure(f"it ran for more than {MAX_SECONDS} seconds")
            case other:
                last_words = other[1].strip().rpartition("\n")[2][:200]
                raise _failure(f"the process that ran it ended. {last_words}".strip())

    def _exchange(self, order: bytes) -> Any:
        with self._lock:
            process, line = self.start(), b""
            assert process.stdin
            assert process.stdout
            try:
                with suppress(OSError):  # it has ended, and may have said why
                    process.stdin.write(order + b"\n")
                    process.stdin.flush()
                return json.loads(line := process.stdout.readline())
            except ValueError:
                with suppress(OSError):
                    process.stdin.close()
                line += process.stdout.read()
                self.close()
                return ["ended", line.decode(errors="replace")]
            except BaseException:  # its answer must not be taken for the next one's
                self.close()
                raise


def check_limits(source: str) -> None:
    """For a template that a server will run, with no limits: raises if one question passes ours."""
    question = {"messages": [{"role": "user", "content": "Hi"}], "add_generation_prompt": True}
    with closing(Sandbox()) as sandbox, suppress(TemplateRefusal):
        sandbox.render(source, question | {"bos_token": "", "eos_token": ""}, datetime.now())


def _failure(cause: str, kind: type[LoadstoneError] = LoadstoneError) -> LoadstoneError:
    return kind(f"The chat template failed: {cause}", "invalid_template")
