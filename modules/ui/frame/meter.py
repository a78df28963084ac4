"""How much of the model's context a chat takes."""

from collections.abc import Sequence
from dataclasses import dataclass

from modules.chat.chats import Setup, StoredMessage, with_attachments

BYTES_PER_TOKEN = 4
TOKENS_AROUND_MESSAGE = 4


@dataclass(frozen=True)
class Usage:
    tokens: int
    certainty: str  # exactly, about or over


def usage_of(messages: Sequence[StoredMessage], setup: Setup, model: str) -> Usage:
    """The newest reply's own count, and an estimate for whatever no reply has counted.

    `messages` are the end of a branch. A count is void if an earlier message was edited since.
    """
    edits = [each for each in messages if each.details.get("edited")]
    estimate = 0
    for each in reversed(messages):
        read, written = (each.details.get(name) for name in ("prompt_tokens", "completion_tokens"))
        is_void = any(edit.id < each.id and edit.created_at > each.created_at for edit in edits)
        if isinstance(read, int) and not is_void:
            is_whole = isinstance(written, int) and each.status != "writing"
            written = written if isinstance(written, int) and is_whole else _estimate(each)
            is_exact = is_whole and not estimate and each.details.get("model") == model
            return Usage(read + written + estimate, "exactly" if is_exact else "about")
        estimate += _estimate(each)
    estimate += _tokens_in(setup.system or "")
    if setup.character or (messages and messages[0].parent_id is not None):  # neither is counted
        return Usage(estimate, "over")
    return Usage(estimate, "about" if estimate else "exactly")


def _estimate(message: StoredMessage) -> int:
    text = with_attachments(message.for_model, message.attachments)
    return _tokens_in(text) + TOKENS_AROUND_MESSAGE


def _tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN
