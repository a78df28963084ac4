"""Works out which of a chat's own messages the model no longer sees."""

from collections.abc import Sequence
from difflib import SequenceMatcher

from loaders.protocol import Message, count_opening_system


def count_unseen(own: Sequence[Message], sent: Sequence[Message], dropped: int) -> int:
    """How many of the first of `own`, system text aside, the prompt lacks.

    Extensions made `sent` of them, adding, changing and removing messages. The worker then left
    out the first `dropped` after the opening system text.
    """
    needed = [message for message in sent if not message.optional]
    first_kept = len(_turns(needed[: count_opening_system(needed) + dropped]))
    asked, given = _turns(own), _turns(needed)
    if len(asked) == len(given) and not _any_moved(asked, given):  # the matcher would be slow
        return first_kept
    for kind, start, end, _, given_end in SequenceMatcher(None, asked, given).get_opcodes():
        if kind != "delete" and first_kept < given_end:
            return max(start, end - (given_end - first_kept))
    return len(asked)


def _turns(messages: Sequence[Message]) -> list[Message]:
    return [message for message in messages if message.role != "system"]


def _any_moved(asked: Sequence[Message], given: Sequence[Message]) -> bool:
    return not set(asked).isdisjoint(b for a, b in zip(asked, given, strict=True) if a != b)
