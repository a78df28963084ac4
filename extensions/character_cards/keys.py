"""Finds lore's keys in a text: as words, or as /patterns/ that cannot hold the app up."""

import functools
import math
import re
import time
from collections.abc import Callable
from typing import Any

from .entries import Entry

PATTERN_SECONDS = 0.1
ALL_PATTERNS_SECONDS = 3.0  # for one reply
UNROLLED_LIMIT = 50_000  # characters

_WRITTEN_PATTERN = re.compile(r"/((?:[^/\\]|\\.)+)/([gimsuy]*)", re.DOTALL)
# No space marks the end of a word in these. Korean has spaces, but joins its particles on.
_UNSPACED = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")


class Haystack:
    def __init__(self, text: str) -> None:
        self.text, self.folded = text, text.lower()


class Keys:
    def __init__(self, expand: Callable[[str], str]) -> None:
        self._expand = functools.cache(expand)
        self._seconds_left = ALL_PATTERNS_SECONDS
        self._too_slow: set[str] = set()

    def match(self, entry: Entry, haystack: Haystack) -> bool:
        def is_found(key: str) -> bool:
            return self._is_found(key, entry, haystack)

        if entry.is_forced:
            return True
        if not entry.is_constant and not any(map(is_found, entry.keys)):
            return False
        if entry.required_keys and not any(map(is_found, entry.required_keys)):
            return False
        if any(map(is_found, entry.excluded_keys)):
            return False
        if entry.is_constant or not (found := [*map(is_found, entry.secondary_keys)]):
            return True
        return {1: not all(found), 2: not any(found), 3: all(found)}.get(entry.logic, any(found))

    def score(self, entry: Entry, haystack: Haystack) -> int:
        """How many keys speak for an entry that matches."""
        secondary = entry.secondary_keys if entry.logic in (0, 3) else []
        return sum(self._is_found(key, entry, haystack) for key in entry.keys + secondary)

    def _is_found(self, key: str, entry: Entry, haystack: Haystack) -> bool:
        if ("{{" in key or "<" in key) and not (key := self._expand(key)):
            return False
        if key[0] == "/" and (found := self._search(key, haystack.text)) is not None:
            return found
        text = haystack.text if entry.is_case_sensitive else haystack.folded
        key = key if entry.is_case_sensitive else key.lower()
        if key not in text:
            return False
        return not entry.whole_words or len(key.split()) > 1 or _has_word(text, key)

    def _search(self, key: str, text: str) -> bool | None:
        """None if the key is no pattern. One that has run out of time does not match."""
        if self._seconds_left <= 0 or key in self._too_slow:
            return False
        began = time.monotonic()
        try:
            pattern = _compiled(key)
            return None if pattern is None else bool(pattern.search(text, timeout=PATTERN_SECONDS))
        except (TimeoutError, MemoryError):
            self._too_slow.add(key)
            return False
        finally:
            self._seconds_left -= time.monotonic() - began


@functools.lru_cache(maxsize=16_384)
def _compiled(key: str) -> Any:
    import regex  # it has time limits, but is slow to import

    written = _WRITTEN_PATTERN.fullmatch(key)
    if not written or _unrolled_size(written[1]) > UNROLLED_LIMIT:
        return None
    flags = {"i": regex.IGNORECASE, "m": regex.MULTILINE, "s": regex.DOTALL}
    try:
        source = written[1].replace("[^]", r"[\s\S]")
        return regex.compile(source, sum(flags.get(letter, 0) for letter in set(written[2])))
    except Exception:  # its parser has more ways to fail than regex.error
        return None


def _unrolled_size(source: str) -> float:
    """At most. Compiling has no time limit, and writes out each repeat that must happen."""
    if len(source) > UNROLLED_LIMIT or re.search(r"\(\?[a-zA-Z01]*x", source):
        return math.inf  # JavaScript has no (?x), and its comments could hide a repeat
    counts = re.findall(r"\{(\d+)", source)
    repeats = math.prod(float(each) + 1 for each in counts)
    return len(source) * repeats * 2.0 ** min(source.count(")+"), 100)


def _has_word(text: str, key: str) -> bool:
    start = -1
    while (start := text.find(key, start + 1)) >= 0:
        end = start + len(key)
        runs_on_before = start and _is_letter(text[start - 1]) and _is_letter(key[0])
        runs_on_after = end < len(text) and _is_letter(text[end]) and _is_letter(key[-1])
        if not (runs_on_before or runs_on_after):
            return True
    return False


@functools.lru_cache(maxsize=4096)
def _is_letter(character: str) -> bool:
    """Whether it is part of a word, in a script that puts spaces between words."""
    import regex

    unspaced = "".join(rf"\p{{scx={script}}}" for script in _UNSPACED)
    return bool(regex.match(rf"(?![{unspaced}])\w", character))
