"""What commands print may come from a model or a stranger's file. A terminal must not obey it."""

import re
import sys
from typing import Any, TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")  # a progress bar needs \r


def escape_control_codes() -> None:
    """From now on. A pipe or a file still gets the text unchanged."""
    for name in ("stdout", "stderr"):
        if (stream := getattr(sys, name)) and stream.isatty():
            setattr(sys, name, _Escaping(stream))


class _Escaping:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(_CONTROL.sub(lambda found: ascii(found[0])[1:-1], text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
