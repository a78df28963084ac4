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
STOPS, MOST_MISSES = 6, 8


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
    page, sizes, count = Page(rig), rig.sizes, rig.options.rounds or STOPS
    page.send(page.new_chat(1))  # warms up
    first = page.send(page.new_chat(sizes.chat // 10))
    reading = first.first_token_seconds * sizes.chat / first.prompt_tokens
    page.set_reply_length(sizes.chat_context // 2)
    for part, length in {"prompt": sizes.chat, "reply": 1}.items():
        seconds = _stops(page, part, length, 0.6 * reading / max(count, 2), count)
        workload = f"From Stop in a {part} to another request's first token"
        yield Row(workload, seconds, SECONDS, target=WITHIN_A_SECOND)


def _stops(page, part, length, wait, count):
    """Each try goes on from the one before, so the last is deep in the prompt."""
    chat, action, seconds, dice = page.new_chat(length), "send", [], random.Random(0)
    for _ in range(count + MOST_MISSES):
        page.act(action, chat, page.question())
        time.sleep(wait * dice.uniform(0.7, 1.3))
        taken, done = _seconds_to_stop(page, chat), page.last(chat).details
        is_writing, action = bool(done.get("completion_tokens")), "regenerate"
        if done["finish_reason"] != "cancelled" or (is_writing and part == "prompt"):
            chat, action, wait = page.new_chat(length), "send", wait / 2
        elif part == "reply" and not is_writing:
            wait *= 2
        else:
            seconds.append(taken)
        if len(seconds) == count:
            return seconds
    raise Unfair(f"Too few Stops came in the midst of a {part}.")


def _seconds_to_stop(page, chat):
    """Only an answer shows that the engine is free, whatever the page has been told."""
    began = time.perf_counter()
    page.act("stop", chat)
    page.follow(chat)
    page.server.post("/v1/completions", prompt="One", max_tokens=1)
    return time.perf_counter() - began
