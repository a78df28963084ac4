"""Turns a file into the text that a model reads, if it fits. Nothing touches the disk."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from loaders.errors import LoadstoneError
from modules.chat.chats import Attachment, with_attachments
from modules.chat.documents.extract import Extract, Unreadable
from modules.chat.documents.kinds import kind_of
from modules.chat.documents.plain import plain_text
from modules.chat.documents.reader import read_apart

MAX_BYTES = 25 * 2**20
MAX_CHARACTERS = 4_000_000
MAX_NAME = 100
LONG_TOKEN = 6  # characters. Few texts average more, so this many for each token overfill the room

CountTokens = Callable[[Sequence[str]], Sequence[int]]

_PIECES = re.compile(r" ?[A-Za-z]{1,7}| ?[\u0080-\u052f]{1,2}|[!-/:-@\[-`{-~]{1,2}|\s+|.")


def read_attachment(
    name: str, data: bytes, count_tokens: CountTokens | None, room: int | None
) -> Attachment:
    """Without `count_tokens` the cost is estimated. A `room` of None is no limit.

    A PDF can take some seconds.
    """
    name = safe_name(name)
    try:
        return _fitted(name, data, count_tokens, room)
    except Unreadable as problem:
        raise LoadstoneError(f"{name} {problem}", "invalid_request") from None


def safe_name(name: str) -> str:
    """With no folder, and nothing that could close its quotes or disguise its ending."""
    name = re.sub(r"\s+", " ", re.split(r"[/\\]", name)[-1])
    shown = (each for each in name if unicodedata.category(each) not in ("Cc", "Cf", "Cs"))
    name = "".join(shown).translate(str.maketrans('"<>', "'()")).strip()
    return f"{name[: MAX_NAME - 21]}…{name[-20:]}" if len(name) > MAX_NAME else name or "file"


def estimate_tokens(texts: Sequence[str]) -> list[int]:
    return [len(_PIECES.findall(text)) for text in texts]


def _fitted(name: str, data: bytes, count: CountTokens | None, room: int | None) -> Attachment:
    if len(data) > MAX_BYTES:
        raise Unreadable(f"is larger than {MAX_BYTES // 2**20} MB. Attach a part of it.")
    first_look = MAX_CHARACTERS if room is None else max(room, 1_000) * LONG_TOKEN
    for enough in sorted({min(first_look, MAX_CHARACTERS), MAX_CHARACTERS}):
        text, share = _extract(data, enough)
        (tokens,) = (count or estimate_tokens)([with_attachments("", [Attachment(name, text)])])
        if room is not None and tokens > room:
            length = f"{tokens:,}" if count and share == 1 else _roughly(tokens / share)
            raise Unreadable(
                f"is too long: it takes {length} tokens, and there is room for {max(room, 0):,}. "
                "Attach a part of it, or load the model with a larger context."
            )
        if share == 1:
            return Attachment(name, text, tokens, is_estimate=count is None)
    raise Unreadable(f"holds more than {MAX_CHARACTERS:,} characters. Attach a part of it.")


def _extract(data: bytes, enough: int) -> Extract:
    kind = kind_of(data)
    text, share = Extract(plain_text(data)) if kind == "text" else read_apart(kind, data, enough)
    if not text.strip():
        raise Unreadable("has no text in it. Check that it is the right file, and was saved.")
    return Extract(text[:enough], share * min(enough / len(text), 1))


def _roughly(tokens: float) -> str:
    unit = 10 ** max(len(str(int(tokens))) - 3, 0)
    return f"about {math.ceil(tokens / unit) * unit:,}"
