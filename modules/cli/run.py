"""Print one reply from a model."""

import argparse
import itertools
import json
import sys
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Done, Message
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.chat.chats import Setup
from modules.chat.replies import Ask
from modules.chat.reply import Reply
from modules.cli.flags import add_load_flags, add_setting_flags, load_options
from modules.cli.prepare import describe, prepare
from modules.progress import TerminalProgress
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("model", metavar="MODEL", help="A path, a library name or a hub id.")
    parser.add_argument("text", metavar="TEXT", help="The message, or - to read it from stdin.")
    parser.add_argument("--preset", metavar="NAME", help="The sampler preset to start from.")
    parser.add_argument("--character", metavar="NAME", help="Who answers: a name or an id.")
    parser.add_argument("--persona", metavar="NAME", help="Who asks.")
    parser.add_argument(
        "--chat-template", metavar="FILE", type=Path, help="A Jinja template to use instead."
    )
    parser.add_argument("--show-prompt", action="store_true", help="Print the prompt and stop.")
    parser.add_argument("--json", action="store_true", help="Print JSON, with usage and a receipt.")
    add_setting_flags(parser, "sampling", declared(Sampling))
    add_load_flags(parser, services)
    for sampler, group in itertools.groupby(
        services.extensions.sampler_settings.items(), key=lambda pair: pair[1].group
    ):
        with suppress(argparse.ArgumentError):  # a flag of ours has that name
            add_setting_flags(parser, f"the sampler {sampler}", dict(group))


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options = load_options(arguments, services.specs)
    template = _read_template(arguments.chat_template) if arguments.chat_template else None
    text = _decode(sys.stdin.buffer.read(), "stdin") if arguments.text == "-" else arguments.text
    setup = Setup(arguments.character, arguments.persona, arguments.preset)
    ask = Ask("run", (Message("user", text),), setup, vars(arguments), template)
    services.replies.check(ask)
    try:
        with TerminalProgress() as progress:
            model = prepare(services, arguments.model, options, progress)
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
    finally:
        services.installations.installs.close()
        services.manager.unload()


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
            "id": uuid.uuid4().hex,
            "model": loaded.model.name,
            "loader": loaded.plan.loader.id,
            "cache_type": loaded.backend.capabilities.cache_type,
            "seed": done.seed,
        },
    }


def _read_template(path: Path) -> str:
    try:
        template = _decode(path.read_bytes(), str(path))
    except OSError as error:
        raise LoadstoneError(f"The template {path} cannot be read: {error.strerror}.") from error
    if not template.strip():
        raise LoadstoneError(f"The template {path} is empty.")
    return template


def _decode(data: bytes, source: str) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8 or UTF-16, with or without a BOM
    except UnicodeDecodeError as error:
        raise LoadstoneError(f"{source} is not Unicode text. Save it as UTF-8.") from error
