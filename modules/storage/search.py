"""Text as the full-text index holds it.

FTS5 splits words at spaces, which some scripts lack. Each of their characters is made a word,
and a query asks for those as a phrase, so that it can be as short as one character.
"""

import re
import unicodedata

# Thai and Lao, Burmese, Hangul's parts, Khmer, kana, Han, Hangul.
_UNSPACED = re.compile(
    "([\u0e00-\u0eff\u1000-\u109f\u1100-\u11ff\u1780-\u17ff\u3040-\u31ff\u3400-\u9fff"
    "\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f])"
)


def searchable(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text))


def match_query(typed: str) -> str:
    """Every word must be there, and may go on. Nothing that the user types is FTS5's syntax.

    A lone letter does not go on: that would match nearly everything, and slowly.
    """
    words = [word for word in typed.replace("\0", " ").split() if any(map(str.isalnum, word))]
    phrases = (searchable(word).replace('"', '""') for word in words[:32])
    return " ".join(f'"{each}"' + "*" * (len(each) > 1) for each in phrases)
