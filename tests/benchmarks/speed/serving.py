"""Loadstone against llama-server, on the same GGUF."""

import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial

from tests.benchmarks.speed.client import GREEDY, TOP_P, ask, ask_cold, ask_together, whole_rate
from tests.benchmarks.speed.pairing import Spread
from tests.benchmarks.speed.prompts import copied_share
from tests.benchmarks.speed.rig import Q4_0
from tests.benchmarks.speed.servers import CPU, instructions
from tests.benchmarks.speed.table import RATE, Row, Target

PEER = "llama-server"
SAMPLERS = {"greedy": GREEDY, "top-p": TOP_P}
MOST_COPIED = 0.25  # of a story; beyond it, speculation had something to win with
BUSY_REPLY_SECONDS = 5
# It ends with its parent, whatever becomes of that.
HOG = """
import os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0))).start()
print(flush=True)
while True: pass
"""


def race(rig, servers, measure, new_task, seconds):
    """Each server's results from `measure(url, task)`."""
    return rig.in_turns([partial(measure, each.url) for each in servers], new_task, seconds)


def rate_row(workload, servers, rates, peer=PEER, **others):
    places = tuple(each.place for each in servers)
    return Row(workload, rates[0], RATE, peer, rates[1], places=places, **others)


def streams_row(rig, workload, servers, seconds, *, streams=1, sampler=GREEDY, **others):
    def new_task():
        seeded = sampler | {"seed": rig.prompts.seed()}
        return rig.prompts.stories(streams), seeded

    def measure(url, task):
        answers = ask_together(url, task[0], rig.sizes.reply, task[1])
        copied.extend(map(copied_share, task[0], (each.text for each in answers)))
        return answers

    copied = []
    sides = race(rig, servers, measure, new_task, seconds)
    rates, notes = [[*map(whole_rate, side)] for side in sides], []
    if streams == 1:  # the prompt would water down what the row is about
        notes.append(f"{Spread.of_ratios(*rates).median:.2f}x with the time to read the prompt.")
        notes *= servers[0].place == servers[1].place
        rates = [[answer.writing_rate for (answer,) in side] for side in sides]
    if (share := sum(copied) / len(copied)) > MOST_COPIED:
        notes.append(f"{share:.0%} of the replies was repetition.")
    return rate_row(workload, servers, rates, note=" ".join(notes), **others)


def one_stream(rig):
    for kind in rig.kinds:
        servers = rig.ours(kind, "off"), rig.peer(kind)
        about = {
            "target": Target("at least", 1),
            "limit": rig.limit(rig.gguf(kind), servers[0].place),
        }
        for name, sampler in SAMPLERS.items():
            workload = f"One stream, {name}, {kind}, speculation off"
            yield streams_row(rig, workload, servers, 30, sampler=sampler, **about)


def four_streams(rig):
    for kind in rig.kinds:
        servers = rig.ours(kind), rig.peer(kind)
        limit = rig.limit(rig.gguf(kind), servers[0].place, streams=4)
        about = {"streams": 4, "target": Target("at least", 1.15), "limit": limit}
        yield streams_row(rig, f"Four streams with their prompts, {kind}", servers, 45, **about)


def busy_core(rig):
    def measure(url, messages):
        """A side that has collapsed is not waited for."""
        deadline = time.monotonic() + BUSY_REPLY_SECONDS
        answer = ask(url, messages, rig.sizes.reply, goes_on=lambda: time.monotonic() < deadline)
        return (answer.tokens or len(answer.arrivals) or 1) / (answer.ended_at - answer.sent_at)

    servers = rig.ours(Q4_0, "off"), rig.peer(Q4_0)
    with _core_taken():
        rates = race(rig, servers, measure, rig.prompts.story, 35)
    yield rate_row(f"One stream while another process takes a core, {Q4_0}", servers, rates)
    rig.stop()  # ours may have given up a thread


@contextmanager
def _core_taken():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOG], **pipes) as hog:
        hog.stdout.readline()
        yield


def cold_prompt(rig):
    def measure(url, messages):
        answer = ask_cold(url, messages, 1)
        return (answer.prompt_tokens - answer.cached_tokens) / answer.first_token_seconds

    for kind in rig.kinds:
        servers = ours, _ = rig.ours(kind), rig.peer(kind)
        is_wider = "AVX512" in rig.instructions and "AVX512" not in instructions(
            rig.program.system_info
        )
        target = Target("at least", 1.5 if is_wider and ours.place == CPU else 1)
        rates = race(rig, servers, measure, partial(long_prompt, rig, ours, rig.sizes.prompt), 60)
        workload = f"Reading a cold prompt of {rig.sizes.prompt:,} tokens, {kind}"
        yield rate_row(workload, servers, rates, target=target)


def long_prompt(rig, server, tokens):
    """The template and the question are about 30 of its tokens."""
    text = rig.prompts.filler(server, max(1, tokens - 30))
    return rig.prompts.asking(f"{text}\n\nGo on.")


def depth(rig):
    """Each prompt is read once. It begins with the one before, so a cache holds nothing else."""

    def measure(url, messages):
        return ask(url, messages, rig.sizes.short_reply).writing_rate

    servers = ours, _ = rig.ours(Q4_0, "off"), rig.peer(Q4_0)
    messages = rig.prompts.story()
    for tokens in rig.sizes.depths:
        if (more := tokens - ask(ours.url, messages, 1).prompt_tokens) > 0:
            messages[-1]["content"] += " " + rig.prompts.filler(ours, more)
        for server in servers:
            ask(server.url, messages, 2)
        rates = race(rig, servers, measure, lambda: messages, 12)
        limit = rig.limit(rig.gguf(Q4_0), ours.place, depth=tokens)
        workload = f"Writing at a depth of {tokens:,} tokens, {Q4_0}, speculation off"
        yield rate_row(workload, servers, rates, limit=limit)
    rig.stop()
