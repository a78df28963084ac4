"""The time to a first token in chats that the model has read before, against the first time.

But for one row, each message is sent at once, with no time to read ahead.
"""

import statistics
import time
from collections import defaultdict

from tests.benchmarks.speed.client import Unfair
from tests.benchmarks.speed.page import FRAMING, Page
from tests.benchmarks.speed.table import SECONDS, SHARE, Row, Target

OTHERS = 6
COLD = "our own, cold"


def warm_chats(rig):
    page, sizes = Page(rig), rig.sizes
    page.send(page.new_chat(1))  # warms up
    # Together they are more than the context.
    others = [page.new_chat(sizes.chat_context // OTHERS + 1) for _ in range(OTHERS)]
    cold, opened, warm = [], [], defaultdict(list)
    for _ in rig.effort(200):
        cold.append(page.send_cold(chat := page.new_chat(sizes.chat)))
        warm[f"First token of the next turn, in a chat of {sizes.chat:,}"].append(page.send(chat))
        warm["First token of a regeneration"].append(page.regenerate(chat))
        for other in others:
            page.send(other)
        warm["First token after six other chats"].append(page.send(chat))
        page.restart()
        warm["First token after a restart"].append(page.send(chat))
        page.open(unread := page.new_chat(sizes.chat))
        time.sleep(sizes.typing_seconds)
        opened.append(page.send(unread))
    for workload, turns in warm.items():
        yield _row(workload, turns, cold, Target("at most", 0.1))
    yield _row(
        f"First token in an unread chat, opened {sizes.typing_seconds:g} s before", opened, cold
    )


def _row(workload, turns, cold, target=None):
    ours, theirs = ([each.first_token_seconds for each in side] for side in (turns, cold))
    worst = max(turns, key=lambda turn: turn.prompt_tokens - turn.cached_tokens)
    note = f"at least {worst.cached_tokens:,} of {worst.prompt_tokens:,} tokens were cached."
    return Row(workload, ours, SECONDS, COLD, theirs, target, SHARE, note=note)


def overflow(rig):
    """A third of each turn is the reply."""
    page, sizes = Page(rig), rig.sizes
    page.set_reply_length(reply := sizes.turn // 3)
    page.send(page.new_chat(1))
    cold = page.send_cold(chat := page.new_chat(sizes.chat_context + sizes.turn))
    if not cold.dropped_messages:
        raise Unfair("The chat has not overflowed.")
    asked = sizes.turn - reply - 2 * FRAMING
    turns = [page.send(chat, rig.prompts.filler(page.server, asked)) for _ in range(sizes.turns)]
    seconds = [each.first_token_seconds for each in turns]
    cuts = len({each.dropped_messages for each in (cold, *turns)}) - 1
    yield Row(
        f"First token in a chat that has overflowed {sizes.chat_context:,}, "
        f"mean of {sizes.turns} turns of {sizes.turn}",
        [statistics.mean(seconds)],
        SECONDS,
        COLD,
        [cold.first_token_seconds],
        Target("at most", 0.2),
        SHARE,
        note=f"the cold prompt had {cold.prompt_tokens:,} tokens. The median turn took "
        f"{statistics.median(seconds):.2f} s, and the slowest {max(seconds):.2f} s. "
        f"Turns that moved the cut: {cuts}.",
    )
