"""Compares Loadstone's speed with llama-server and Transformers' `generate`, in one run.

Both servers get the same requests over HTTP, on the same GGUF with the same threads, in turns.
A rate is the tokens written over the whole time of the requests, reading the prompt included.
"""

import argparse
import itertools
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import psutil

from modules.planning.probe import count_cores
from tests.support.product import Server, real_model, wait_until

STREAMS = 4
TOPICS = ("a lighthouse", "a lost map", "a fox", "an old clock", "a long winter", "two rivers")
PEER = """
import sys, xllamacpp
settings = xllamacpp.CommonParams()
settings.model.path = sys.argv[1]
settings.hostnames, settings.port = ["127.0.0.1"], int(sys.argv[2])
settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = int(sys.argv[3])
settings.n_ctx, settings.n_parallel = 8192, int(sys.argv[4])
server = xllamacpp.Server(settings)
sys.stdin.read()
"""


@contextmanager
def llama_server(gguf, threads):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-c", PEER, *map(str, (gguf, port, threads, STREAMS))]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    http = httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False)

    def is_up():
        assert process.poll() is None, "llama-server did not start"
        with suppress(httpx2.TransportError):
            return http.get("/health").status_code == 200

    with subprocess.Popen(command, stdin=subprocess.PIPE, **quiet) as process, http:
        try:
            wait_until(is_up)
            yield http
        finally:
            process.kill()


def server_rate(http, prompts, tokens):
    def stream(prompt):
        body = {
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        closing = {"Connection": "close"}  # llama-server hangs up after a stream, unannounced
        with http.stream("POST", "/v1/chat/completions", json=body, headers=closing) as response:
            last = [line for line in response.iter_lines() if "completion_tokens" in line][-1]
        return json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"]

    began = time.perf_counter()
    with ThreadPoolExecutor(len(prompts)) as pool:
        return sum(pool.map(stream, prompts)) / (time.perf_counter() - began)


def transformers_rate(folder, threads, dtype):
    import torch
    import transformers

    torch.set_num_threads(threads)
    transformers.utils.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)

    def rate(prompts, tokens):
        began = time.perf_counter()
        inputs = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompts[0]}],
            add_generation_prompt=True,
            return_tensors="pt",
        )
        output = model.generate(**inputs, max_new_tokens=tokens, do_sample=False)
        return (output.shape[1] - inputs["input_ids"].shape[1]) / (time.perf_counter() - began)

    return rate


def compare(name, ours, theirs, streams, options, topics):
    pairs = []
    for round_ in range(options.rounds + 1):
        prompts = [next(topics) for _ in range(streams)]
        tokens = options.tokens if round_ else 8  # the first round only warms up
        order = (ours, theirs) if round_ % 2 else (theirs, ours)
        rates = {side: side(prompts, tokens) for side in order}
        pairs.append((rates[ours], rates[theirs]))
    ratios = [mine / other for mine, other in pairs[1:]]
    mine, other = map(statistics.median, zip(*pairs[1:], strict=True))
    ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {name} | {streams} | {mine:.1f} | {other:.1f} | {ratio} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=count_cores())
    options = parser.parse_args()
    folder, threads = real_model(options.model), options.threads
    topics = (
        f"Story {number}: write a very long story about {topic}."
        for number, topic in enumerate(itertools.cycle(TOPICS))
    )
    with (
        tempfile.TemporaryDirectory() as data,
        Server("--model", folder, data=data, threads=threads) as server,
    ):

        def ours(prompts, tokens):
            return server_rate(server.http, prompts, tokens)

        print("| Against | Streams | Loadstone, tokens/s | Peer, tokens/s | Ratio (range) |")
        print("|---|---|---|---|---|")
        with llama_server(next(Path(data).glob("repacked/*.gguf")), threads) as peer:
            for streams in (1, STREAMS):
                compare(
                    "llama-server", ours, lambda *a: server_rate(peer, *a), streams, options, topics
                )
        for dtype in ("auto", "float32"):
            theirs = transformers_rate(folder, threads, dtype)
            compare(f"Transformers `generate`, dtype {dtype}", ours, theirs, 1, options, topics)
        memory = psutil.Process(server.process.pid).memory_info().rss
        print(f"\nThe app process holds {memory / 2**20:.0f} MiB.")


if __name__ == "__main__":
    main()
