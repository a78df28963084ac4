"""Measures `batch`: its throughput on a real model, and how it scales on the scripted engine."""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.batch import ScriptedJob, questions
from tests.support.product import SMALL, loadstone, real_model

TOPICS = ("a lighthouse", "a lost map", "a fox", "an old clock", "a long winter", "two rivers")


def throughput(flags, folder):
    """The two ways take turns, and each one's best run counts. Loading is not timed."""
    source, out = folder / "in.jsonl", folder / "out.jsonl"
    prompts = (f"Write story {n}, about {TOPICS[n % len(TOPICS)]}." for n in range(flags.rows))
    source.write_text("".join(f"{json.dumps({'prompt': prompt})}\n" for prompt in prompts))
    usual = ["--json", "--max-tokens", flags.tokens, "--ban-eos-token", "--loader", flags.loader]
    usual += ["--threads", flags.threads] if flags.threads else []
    ways = {"One by one": ["--concurrency", 1], "Batch": []}
    best = dict.fromkeys(ways, 0)
    for way in [*ways] * flags.rounds:
        out.unlink(missing_ok=True)
        model = real_model(flags.model)
        result = loadstone("batch", model, source, out, *usual, *ways[way], data=folder)
        assert result.returncode == 0, result.stderr
        counts = json.loads(result.stdout)
        assert counts["completion_tokens"] == flags.rows * flags.tokens
        best[way] = max(best[way], counts["completion_tokens"] / counts["seconds"])
    print("| Rows sent | Tokens a second | Ratio (target 1.5) |\n|---|---|---|")
    for way, rate in best.items():
        print(f"| {way} | {rate:.1f} | {rate / best['One by one']:.2f} |", flush=True)


def measured(job):
    """Its counts, its whole time, and the peak MiB of the command and of its worker."""
    began, peaks = time.monotonic(), [0, 0]
    process = job.start("--json", "--max-tokens", 1, stdout=subprocess.PIPE)
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            workers = sum(each.memory_info().rss for each in watched.children(recursive=True))
            peaks = [*map(max, peaks, (watched.memory_info().rss, workers))]
        time.sleep(0.05)
    assert process.returncode == 0
    seconds = time.monotonic() - began
    return json.loads(process.communicate()[0]), seconds, *(peak / 2**20 for peak in peaks)


def scale(flags, folder):
    """Each job is then started again, which reads every row and record and finds none to do."""
    job, lines = ScriptedJob(folder), []
    for size in flags.sizes:
        job.out.unlink(missing_ok=True)
        job.write(questions(size))
        counts, seconds, command, worker = measured(job)
        again, resuming, resuming_mib, _ = measured(job)
        assert counts["answered"] == again["resumed"] == size
        lines.append(
            f"| {size:,} | {seconds:.1f} | {seconds / size * 1000:.2f} | {command:.0f} "
            f"| {worker:.0f} | {resuming:.1f} | {resuming_mib:.0f} |"
        )
    print("| Rows | Seconds | ms a row | Command, MiB | Worker, MiB | To resume, s | MiB |")
    print("|---" * 7 + "|", *lines, sep="\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["throughput", "scale"])
    parser.add_argument("--model", default=SMALL.replace("135", "360"))
    parser.add_argument("--loader", default="llama.cpp")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rows", type=int, default=32)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--sizes", nargs="+", type=int, default=[10_000, 1_000_000])
    flags = parser.parse_args()
    for part in (throughput, scale):
        if flags.only in (None, part.__name__):
            with tempfile.TemporaryDirectory() as folder:
                part(flags, Path(folder))


if __name__ == "__main__":
    main()
