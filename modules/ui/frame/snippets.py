"""Shows where a search's words are in a text. As in the index, case and accents do not count."""

import functools
import re
import unicodedata

from markupsafe import Markup

BEFORE, AFTER = 24, 120  # characters around the first match
_MARKDOWN = re.compile(r"`+|(?<!\w)\*\*(?=\w)|(?<=\S)\*\*(?!\w)|^#+(?= )", re.MULTILINE)


def snippet(text: str, typed: str) -> Markup:
    start = max(0, next(iter(_matches(text, typed, 1)), (0, 0))[0] - BEFORE)
    piece = text[start : start + BEFORE + AFTER]
    if start and " " in piece[:BEFORE]:
        piece = piece.split(" ", 1)[1]
    elif start and not piece[:BEFORE].isascii():  # such letters are twice as wide
        piece = piece[BEFORE // 2 :]
    return highlighted("…" * bool(start) + " ".join(_MARKDOWN.sub("", piece).split()), typed)


def highlighted(text: str, typed: str) -> Markup:
    marked, done = Markup(), 0
    for start, end in _matches(text, typed, AFTER):
        marked += Markup("{}<mark>{}</mark>").format(text[done:start], text[start:end])
        done = end
    return marked + text[done:]


def _matches(text: str, typed: str, limit: int) -> list[tuple[int, int]]:
    """Those that begin a word, if there are any."""
    words = sorted(filter(None, re.split(r"[\s!-/:-@\[-`{-~]+", _folded(typed))), key=len)
    folded, anywhere = _folded(text), "|".join(map(re.escape, reversed(words)))
    for pattern in (f"(?<![a-z0-9])(?:{anywhere})", anywhere) if words else ():
        found = zip(range(limit), re.finditer(pattern, folded), strict=False)
        if spans := [match.span() for _, match in found]:
            return spans
    return []


def _folded(text: str) -> str:
    """Letter for letter, so that a place in it is the same place in the text."""
    return text.lower() if text.isascii() else "".join(map(_plain, text))


@functools.cache
def _plain(letter: str) -> str:
    parts = unicodedata.normalize("NFKD", letter.lower())
    return parts[0] if all(map(unicodedata.combining, parts[1:])) else letter
