"""Where a chat that outgrows the context may be cut. Standard library only."""

from collections.abc import Sequence

from loaders.protocol import Message


def find_cuts(messages: Sequence[Message], sizes: list[int], opening: int, step: int) -> list[int]:
    """Where the kept turns may begin: at user messages about `step` tokens apart, and the last two.

    They are counted from the chat's start, so they stay put as it grows. A cut then holds for
    many replies, each of which reuses the cache, and nothing has to remember it.
    """
    cuts, questions, since_cut, unanswered = [opening], [], 0, 0
    for index in range(opening, len(messages)):
        message = messages[index]
        if message.role == "assistant":
            unanswered = len(message.calls)
        elif message.role == "tool":
            unanswered -= 1
        elif message.role == "user" and unanswered <= 0:  # a call stays with its results
            questions.append(index)
            if since_cut >= step:
                cuts.append(index)
                since_cut = 0
        since_cut += sizes[index]
    return sorted({*cuts, *questions[-2:]})
