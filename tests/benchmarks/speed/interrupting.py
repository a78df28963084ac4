"""How long a reply waits for another's prompt, and how long Stop takes."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.speed.client import Unfair, ask, ask_cold
from tests.benchmarks.speed.page import Page
from tests.benchmarks.speed.rig import Q4_0
from tests.benchmarks.speed.serving import long_prompt
from tests.benchmarks.speed.table import SECONDS, Row, Target

WITHIN_A_SECOND = Target("at most", 1)
STOPS = 6


def pause(rig):
    rig.stop()
    server, sizes = rig.ours(Q4_0), rig.sizes
    prompt = long_prompt(rig, server, sizes.chat)
    is_writing, is_read = threading.Event(), threading.Event()

    def goes_on():
        is_writing.set()
        return not is_read.is_set()

    rig.settle()
    with ThreadPoolExecutor() as pool:
        room = sizes.context - sizes.chat - 200
        running = pool.submit(ask, server.url, rig.prompts.story(), room, goes_on=goes_on)
        running.add_done_callback(lambda _: is_writing.set())
        is_writing.wait()
        try:
            long = ask_cold(server.url, prompt, 1)
        finally:
            is_read.set()
    reply = running.result()
    if reply.tokens:
        raise Unfair("The reply ended before the prompt was read.")
    gaps = [after - before for before, after in itertools.pairwise(reply.arrivals)]
    yield Row(
        f"A reply's longest pause while a prompt of {sizes.chat:,} tokens is read",
        [max(gaps)],
        SECONDS,
        target=WITHIN_A_SECOND,
        note=f"the prompt took {long.first_token_seconds:.1f} s. "
        f"Of {len(gaps)} pauses, {sum(gap > 1 for gap in gaps)} were over 1 s.",
    )


def stop(rig):
    page, sizes, dice = Page(rig), rig.sizes, random.Random(0)
    first = page.send(page.new_chat(sizes.chat // 10))
    reading = first.first_token_seconds * sizes.chat / first.prompt_tokens
    page.set_reply_length(sizes.chat_context // 2)
    count = rig.options.rounds or STOPS
    for part, length in {"prompt": sizes.chat, "reply": 1}.items():
        chat, seconds = page.new_chat(length), []
        for number in range(count):
            page.act("regenerate" if number else "send", chat, page.question())
            # Each goes on from the one before, so the last is deep in the prompt.
            time.sleep(reading * dice.uniform(0.4, 0.8) / max(count, 2))
            taken = _seconds_to_stop(page, chat)
            done = page.last(chat).details
            is_in_reply = bool(done.get("completion_tokens"))
            if done["finish_reason"] == "cancelled" and is_in_reply == (part == "reply"):
                seconds.append(taken)
        if not seconds:
            raise Unfair(f"No Stop came in the midst of a {part}.")
        workload = f"From Stop in a {part} to another request's first token"
        yield Row(workload, seconds, SECONDS, target=WITHIN_A_SECOND)


def _seconds_to_stop(page, chat):
    """Only an answer shows that the engine is free, whatever the page has been told."""
    began = time.perf_counter()
    page.act("stop", chat)
    page.follow(chat)
    page.server.post("/v1/completions", prompt="One", max_tokens=1)
    return time.perf_counter() - began
