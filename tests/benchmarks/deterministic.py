"""What deterministic mode costs: its seconds over the usual mode's, in one run.

Each loader is loaded both ways, and the two take turns at each task.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from loaders.protocol import Delta, Generate, Message
from loaders.sampling import Sampling
from modules.planning.probe import count_cores
from modules.services import Services
from tests.support.product import real_model

TOPICS = ("a lighthouse", "a lost map", "a fox", "an old clock")
SENTENCE = "The keeper climbed the stairs, lit the lamp, and wrote the weather in his book. "


def timed(backend, conversations, tokens):
    """The seconds until all have ended, and the first one's text."""
    sampling = Sampling(max_tokens=tokens, temperature=0, ban_eos_token=True)
    began = time.perf_counter()
    running = [backend.generate(Generate((*each,), sampling)) for each in conversations]
    first, *_ = [list(events) for events in running]
    seconds = time.perf_counter() - began
    return seconds, "".join(event.text for event in first if isinstance(event, Delta))


def tasks(backend, number, arguments):
    """Each round's prompts begin otherwise, so that no cache holds them."""
    stories = [[Message("user", f"{number}. Write a story about {each}.")] for each in TOPICS]
    alone = [Message("user", f"{number}: Write a story about two rivers.")]
    yield "One stream", timed(backend, [alone], arguments.tokens)[0]
    yield "Four streams", timed(backend, stories, arguments.tokens)[0]
    repeats = arguments.prompt_tokens // backend.count_tokens([SENTENCE])[0]
    chat = [Message("user", f"{number}) {SENTENCE * repeats}What did he do?")]
    yield "A cold prompt", timed(backend, [chat], 1)[0]
    chat += [Message("assistant", timed(backend, [chat], arguments.tokens)[1])]
    yield "The next turn of a chat", timed(backend, [[*chat, Message("user", "Why?")]], 1)[0]


def measure(data, path, loader, arguments):
    options = {"loader": loader, "threads": arguments.threads, "ctx_size": 2048}
    seconds = defaultdict(lambda: ([], []))
    with ExitStack() as stack:
        backends = []
        for mode in (False, True):
            services = Services(data)  # in one pool, the two would be made to share the cores
            loading = services.manager.private(
                services.library.at(path), options | {"deterministic": mode}
            )
            backends.append(stack.enter_context(loading).backend)
            timed(backends[-1], [[Message("user", "Hello")]], 2)
        for number in range(arguments.rounds):
            for mode, backend in enumerate(backends):
                for name, taken in tasks(backend, number, arguments):
                    seconds[name][mode].append(taken)
    return {name: [*map(statistics.median, both)] for name, both in seconds.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--loaders", default="llama.cpp,transformers")
    parser.add_argument("--threads", type=int, default=count_cores())
    parser.add_argument("--tokens", type=int, default=24, help="Of each reply.")
    parser.add_argument("--prompt-tokens", type=int, default=400, help="Of the cold prompt.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print(f"{arguments.model}, {arguments.threads} threads, the median of {arguments.rounds}\n")
    print("| Loader | Task | Usual (s) | Deterministic (s) | Ratio |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as data:
        path = real_model(arguments.model)
        for loader in arguments.loaders.split(","):
            for name, (usual, steady) in measure(Path(data), path, loader, arguments).items():
                figures = f"{usual:.2f} | {steady:.2f} | {steady / usual:.2f}"
                print(f"| {loader} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
