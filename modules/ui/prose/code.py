"""Code blocks. A lexer can backtrack for ever, so they run in a process that gives up in time."""

import atexit
import functools
import json
import re
import subprocess
import sys
import threading
from collections import deque
from contextlib import suppress
from html import escape
from pathlib import Path

MAX_CHARACTERS = 60_000
STRIDE = 1_000  # growing code is coloured from its start only once in so many characters

_PLAIN = {"", "text", "txt", "plain", "plaintext"}
_BUTTON = '<button type="button" data-action="copy-code" aria-label="Copy code">Copy</button>'


def code_block(code: str, language: str, is_growing: bool) -> str:
    language = language.lower() if re.fullmatch(r"[\w+#.-]{1,24}", language) else ""
    if language in _PLAIN or len(code) > MAX_CHARACTERS:
        body = escape(code)
    elif is_growing:
        start = code[: code.rfind("\n", 0, len(code) // STRIDE * STRIDE) + 1]
        settled, length, _ = _coloured(start, language)
        body = settled + _whole(code[length:], language)
    else:
        body = _whole(code, language)
    head = f'<div class="code-head"><span>{language or "text"}</span>{_BUTTON}</div>'
    return f'<div class="code-block">{head}<pre><code>{body}</code></pre></div>\n'


def _whole(code: str, language: str) -> str:
    settled, _, rest = _coloured(code, language)
    return settled + rest


@functools.lru_cache(maxsize=32)
def _coloured(code: str, language: str) -> tuple[str, int, str]:
    """The HTML up to the last line end outside a string or comment, its length, and the rest."""
    return (_lexers().ask(code, language) if code else None) or ("", 0, escape(code))


class _Lexers:
    """Our end of lexers.py, which starts when it is needed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._too_slow: deque[tuple[str, str]] = deque(maxlen=32)
        atexit.register(self._stop)

    def ask(self, code: str, language: str) -> tuple[str, int, str] | None:
        with self._lock:
            if any(name == language and code.startswith(start) for name, start in self._too_slow):
                return None  # or it would hold up every frame
            try:
                answer = json.loads(self._exchange(json.dumps([code, language]).encode()))
            except (OSError, ValueError):
                self._too_slow.append((language, code))
                self._stop()
                return None
            return tuple(answer) if answer else None

    def _exchange(self, request: bytes) -> bytes:
        if not self._process or self._process.poll() is not None:
            self._stop()
            self._process = subprocess.Popen(
                [sys.executable, "-I", Path(__file__).with_name("lexers.py")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(request + b"\n")
        self._process.stdin.flush()
        return self._process.stdout.readline()

    def _stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


_lexers = functools.cache(_Lexers)
