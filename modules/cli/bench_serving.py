"""`bench --serving`: the load test's flags, and its report."""

import argparse
import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.settings import Setting
from modules.cli.flags import add_setting_flags
from modules.evaluation.load_test import workload
from modules.progress import TerminalProgress

# Not the variable of our own server's key, or of OpenAI's: it would go to any address unasked.
KEY_VARIABLE = "LOADSTONE_BENCH_KEY"
REQUESTS, PROMPT_WORDS, MAX_TOKENS = 100, 100, 128
SETTINGS = {
    "requests": Setting(int, f"How many to send. Unset, {REQUESTS}.", 1, 10**6),
    "rate": Setting(float, "Requests a second, at random times. Unset, all at once.", 0.001, 10**6),
    "concurrency": Setting(int, "The most requests in flight. Unset, no limit.", 1, 10**6),
    "prompt_words": Setting(int, f"Random words in each prompt. Unset, {PROMPT_WORDS}.", 1, 10**6),
    "max_tokens": Setting(
        int, f"Of each reply. Unset, {MAX_TOKENS}, or a ShareGPT answer's length.", 1, 10**6
    ),
    "seed": Setting(int, "For the prompts and their times. Unset, 0.", 0, 2**63),
}
TOTALS = {
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Duration (s)": "duration",
    "Input tokens": "total_input_tokens",
    "Generated tokens": "total_output_tokens",
    "Requests a second": "request_throughput",
    "Input tokens a second": "input_throughput",
    "Output tokens a second": "output_throughput",
}
TIMES = {"Time to first token": "ttft", "Time per output token": "tpot", "Whole request": "e2el"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    section = add_setting_flags(parser, "with --serving", SETTINGS)
    section.add_argument(
        "--sharegpt", metavar="FILE", type=Path, help="Take the prompts from these conversations."
    )
    section.add_argument(
        "--model", dest="served", metavar="NAME", help="Unset, the first that the server lists."
    )
    section.add_argument("--api-key", metavar="KEY", help=f"The server's key ({KEY_VARIABLE}).")


def execute(arguments: argparse.Namespace) -> None:
    from modules.evaluation.load_test.client import Endpoint  # httpx2 is slow to import
    from modules.evaluation.load_test.run import load_test

    endpoint = Endpoint.at(arguments.serving, arguments.api_key or os.environ.get(KEY_VARIABLE, ""))
    questions = _questions(arguments)
    times = workload.arrivals(len(questions), arguments.rate, arguments.seed or 0)
    schedule = list(zip(times, questions, strict=True))
    with TerminalProgress() as progress:
        run = load_test(endpoint, arguments.served, schedule, arguments.concurrency, progress)
        figures = asyncio.run(run)
    if repeats := len(questions) - len({each.text for each in questions}):
        figures["warnings"].append(f"{repeats:,} prompts were repeats, which a server may cache.")
    print(json.dumps(figures) if arguments.json else _table(figures), flush=True)
    for warning in figures["warnings"]:
        print(f"Warning: {warning}", file=sys.stderr)
    if not figures["completed"]:
        raise LoadstoneError(f"Every request failed. {figures['failures'][0]['cause']}")


def _questions(arguments: argparse.Namespace) -> list[workload.Question]:
    count, seed = arguments.requests or REQUESTS, arguments.seed or 0
    if not arguments.sharegpt:
        sizes = arguments.prompt_words or PROMPT_WORDS, arguments.max_tokens or MAX_TOKENS
        return workload.synthetic(count, *sizes, seed)
    if arguments.prompt_words:
        message = "--prompt-words makes prompts up, so it cannot go with --sharegpt."
        raise LoadstoneError(message, "invalid_request")
    return workload.sharegpt(arguments.sharegpt, count, arguments.max_tokens, seed)


def _table(figures: dict[str, Any]) -> str:
    def row(label: str, *values: object) -> str:
        return f"{label:<24}" + "".join(f"{_cell(value):>12}" for value in values)

    lines = [figures["model"], "", *(row(label, figures[name]) for label, name in TOTALS.items())]
    lines += ["", row("In ms", "mean", "median", "P99")]
    for label, name in TIMES.items():
        lines.append(row(label, *(figures[f"{of}_{name}_ms"] for of in ("mean", "median", "p99"))))
    lines += [""] * bool(figures["failures"])
    lines += [f"{each['count']:,} failed. {each['cause']}" for each in figures["failures"]]
    return "\n".join(lines)


def _cell(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.2f}" if isinstance(value, float) else f"{value:,}"
    return str(value or "-")
