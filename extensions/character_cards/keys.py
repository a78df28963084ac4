"""Finds lore's keys in a text: as words, or as /patterns/."""

import functools
import re
import unicodedata
from collections.abc import Callable

from modules.characters.patterns import Patterns

from .entries import Entry

_WRITTEN_PATTERN = re.compile(r"/((?:[^/\\]|\\.)+)/([gimsuy]*)", re.DOTALL)
# No space marks the end of a word in these. Korean has spaces, but joins its particles on.
_UNSPACED = ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")


class Haystack:
    def __init__(self, text: str) -> None:
        self.text = _composed(text)
        self.folded = self.text.lower()


class Keys:
    def __init__(self, expand: Callable[[str], str], check_time: Callable[[], None]) -> None:
        self._expand, self._check_time = functools.cache(expand), check_time
        self._patterns = Patterns()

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
        self._check_time()
        if ("{{" in key or "<" in key) and not (key := self._expand(key)):
            return False
        key = _composed(key)
        if key[0] == "/" and (written := _WRITTEN_PATTERN.fullmatch(key)):
            source = written[1].replace("[^]", r"[\s\S]")
            if (found := self._patterns.search(source, written[2], haystack.text)) is not None:
                return found
        text = haystack.text if entry.is_case_sensitive else haystack.folded
        key = key if entry.is_case_sensitive else key.lower()
        if key not in text:
            return False
        return not entry.whole_words or len(key.split()) > 1 or self._has_word(text, key)

    def _has_word(self, text: str, key: str) -> bool:
        start = -1
        while (start := text.find(key, start + 1)) >= 0:
            self._check_time()
            end = start + len(key)
            runs_on_before = start and _is_letter(text[start - 1]) and _is_letter(key[0])
            runs_on_after = end < len(text) and _is_letter(text[end]) and _is_letter(key[-1])
            if not (runs_on_before or runs_on_after):
                return True
        return False


def _composed(text: str) -> str:
    """An accent may be a character of its own, as macOS has it."""
    return unicodedata.normalize("NFC", text)


@functools.lru_cache(maxsize=4096)
def _is_letter(character: str) -> bool:
    """Whether it is part of a word, in a script that puts spaces between words."""
    import regex

    unspaced = "".join(rf"\p{{scx={script}}}" for script in _UNSPACED)
    return bool(regex.match(rf"(?![{unspaced}])\w", character))
