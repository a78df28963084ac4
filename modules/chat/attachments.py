"""Turns a file into the text that a model reads."""

from collections.abc import Callable, Sequence

from loaders.errors import LoadstoneError
from modules.chat.chats import Attachment
from modules.files import decode_text

MAX_BYTES = 25 * 2**20

CountTokens = Callable[[Sequence[str]], Sequence[int]]


def read_attachment(
    name: str, data: bytes, count_tokens: CountTokens | None, room: int | None
) -> Attachment:
    """Without `count_tokens` the cost is estimated. A `room` of None is no limit."""
    text = decode_text(data)
    tokens = count_tokens([text])[0] if count_tokens else len(text) // 4
    if room is not None and tokens > room:
        problem = f"{name} is {tokens:,} tokens long, and there is room for {room:,}."
        raise LoadstoneError(problem, "invalid_request")
    return Attachment(name, text, tokens, is_estimate=count_tokens is None)
