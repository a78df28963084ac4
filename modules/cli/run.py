"""Print one reply from a model."""

import argparse
import json
import sys
from dataclasses import replace
from typing import Any

from loaders.protocol import Delta, Done, Message
from modules.chat.reply import Reply
from modules.cli.flags import add_lock_flag, add_model_argument, load_options
from modules.cli.generation import add_generation_flags, ask_from, check_ask, read_stdin
from modules.cli.prepare import describe, prepare_wanted
from modules.progress import TerminalProgress
from modules.services import Services

HASHING_SECONDS = 2


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    model = add_model_argument(parser)
    text = parser.add_argument(
        "text", metavar="TEXT", help="The message, or - to read it from stdin."
    )
    add_lock_flag(parser, model, text)
    parser.add_argument("--show-prompt", action="store_true", help="Print the prompt and stop.")
    parser.add_argument("--json", action="store_true", help="Print JSON, with usage and a receipt.")
    add_generation_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options, ask = load_options(arguments, services.specs), ask_from(arguments, "run")
    text = read_stdin() if arguments.text == "-" else arguments.text
    ask = replace(ask, messages=(Message("user", text),))
    check_ask(services, arguments, ask)
    with TerminalProgress() as progress:
        model, options = prepare_wanted(services, arguments, options, progress, ask)
        loaded = services.manager.load(model, options, progress)
        progress.say(describe(loaded))
    if arguments.show_prompt:
        prompt = services.replies.render(ask)
        report = {"prompt": prompt.text, "usage": {"prompt_tokens": prompt.prompt_tokens}}
        print(json.dumps(report) if arguments.json else prompt.text)
    elif arguments.json:
        print(json.dumps(_report(services.replies.start(ask))))
    else:
        _stream(services.replies.start(ask))
    sys.stdout.flush()
    services.ledger.hashes.finish(HASHING_SECONDS)


def _stream(reply: Reply) -> None:
    for event in reply:
        if isinstance(event, Delta):
            print(event.reasoning, end="", file=sys.stderr, flush=True)
            print(event.text, end="", flush=True)
        elif isinstance(event, Done):
            print(flush=True)
            for warning in event.warnings:
                print(f"Warning: {warning}", file=sys.stderr)
            if event.finish_reason == "length":
                print("The reply was cut by --max-tokens or by the context.", file=sys.stderr)
    if reply.receipt:
        print(f"Receipt {reply.receipt.id}", file=sys.stderr)


def _report(reply: Reply) -> dict[str, Any]:
    loaded = reply.loaded
    *events, done = reply
    assert isinstance(done, Done)
    deltas = [event for event in events if isinstance(event, Delta)]
    return {
        "text": "".join(delta.text for delta in deltas),
        "reasoning": "".join(delta.reasoning for delta in deltas),
        "finish_reason": done.finish_reason,
        "warnings": loaded.warnings + done.warnings,
        "usage": {"prompt_tokens": done.prompt_tokens, "completion_tokens": done.completion_tokens},
        "receipt": {
            "id": reply.receipt and reply.receipt.id,
            "model": loaded.model.name,
            "loader": loaded.plan.loader.id,
            "cache_type": loaded.backend.capabilities.cache_type,
            "seed": done.seed,
        },
    }
