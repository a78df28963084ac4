"""Text from a model or a stranger's file, which a terminal must show and not obey."""

import re
from typing import TextIO

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def write_text(text: str, stream: TextIO) -> None:
    """A pipe or a file gets it unchanged."""
    if stream.isatty():
        text = _CONTROL.sub(lambda found: "" if found[0] == "\r" else ascii(found[0])[1:-1], text)
    print(text, end="", file=stream, flush=True)
