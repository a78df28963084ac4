"""Regular expressions from people's files, which cannot hold the app up."""

import functools
import math
import re
import time
from typing import Any

MAX_SECONDS = 0.1  # for one search
MAX_TOTAL_SECONDS = 3.0
MAX_UNROLLED = 50_000  # characters


class Patterns:
    """Its searches share one limit on time. A pattern that has run out of it does not match."""

    def __init__(self) -> None:
        self._seconds_left = MAX_TOTAL_SECONDS
        self._too_slow: set[str] = set()

    def search(self, source: str, flags: str, text: str) -> bool | None:
        """None if `source` is no usable pattern. Of the `flags`, i, m and s count."""
        if self._seconds_left <= 0 or source in self._too_slow:
            return False
        began = time.monotonic()
        try:
            pattern = _compiled(source, flags)
            return None if pattern is None else bool(pattern.search(text, timeout=MAX_SECONDS))
        except Exception:  # out of time or memory, or a fault of the engine's own
            self._too_slow.add(source)
            return False
        finally:
            self._seconds_left -= time.monotonic() - began


@functools.lru_cache(maxsize=16_384)
def _compiled(source: str, flags: str) -> Any:
    import regex  # it has time limits, but is slow to import

    if _unrolled_size(source) > MAX_UNROLLED:
        return None
    known = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
    try:
        return regex.compile(source, sum(known.get(letter, 0) for letter in set(flags)))
    except Exception:  # its parser has more ways to fail than regex.error
        return None


def _unrolled_size(source: str) -> float:
    """At most. Compiling has no time limit, and writes out each repeat that must happen."""
    # JavaScript has none of these flags. Comments could hide a repeat, and full folding is vast.
    if len(source) > MAX_UNROLLED or re.search(r"\(\?[a-zA-Z01]*[xfV]", source):
        return math.inf
    counts = re.findall(r"\{(\d+)", source)
    repeats = math.prod(float(each) + 1 for each in counts)
    return len(source) * repeats * 2.0 ** min(source.count(")+"), 100)
