"""Cuts text at a repacked tokenizer's added tokens, as its tokenizer.json would."""

import re
import unicodedata
from collections.abc import Iterator

from loaders.repack.notes import TokenizerNotes

_NOTHING = "(?!)"


class AddedTokens:
    def __init__(self, notes: TokenizerNotes) -> None:
        self._notes = notes
        self._by_text = {token.text: token for token in notes.added}
        longest_first = sorted(filter(None, self._by_text), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or _NOTHING)

    def split(self, text: str, *, controls: bool) -> Iterator[str | int]:
        """The ids of added tokens, and the stretches between them, ready for merging."""
        start = 0
        for match in self._pattern.finditer(text):
            token = self._by_text[match[0]]
            if (token.is_control and not controls) or match.start() < start:
                continue
            before = text[start : match.start()]
            yield from self._prepared(before.rstrip() if token.strips_left else before, start)
            yield token.id
            start = match.end()
            while token.strips_right and text[start : start + 1].isspace():
                start += 1
        yield from self._prepared(text[start:], start)

    def _prepared(self, stretch: str, start: int) -> Iterator[str]:
        if not stretch:
            return
        notes = self._notes
        if notes.composes:
            stretch = unicodedata.normalize("NFC", stretch)
        wants_space = notes.space_before == "always" or (notes.space_before, start) == ("first", 0)
        yield f" {stretch}" if wants_space and not stretch.startswith((" ", "▁")) else stretch
