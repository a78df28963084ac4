"""The flags that say how replies are made, which `run` and `batch` share."""

import argparse
import itertools
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.sampling import Sampling
from loaders.settings import declared
from modules.chat.ask import Ask
from modules.chat.chats import Setup
from modules.cli.flags import add_load_flags, add_setting_flags
from modules.files import decode_text, read_at_most
from modules.services import Services

LARGEST_TEXT = 64 * 2**20


def add_generation_flags(
    parser: argparse.ArgumentParser, services: Services, *, with_cast: bool = True
) -> None:
    """Add a command's own flags first, or an extension's sampler could take their names."""
    parser.add_argument("--preset", metavar="NAME", help="The sampler preset to start from.")
    parser.set_defaults(character=None, persona=None)
    if with_cast:
        parser.add_argument("--character", metavar="NAME", help="Who answers: a name or an id.")
        parser.add_argument("--persona", metavar="NAME", help="Who asks.")
    parser.add_argument(
        "--chat-template", metavar="FILE", type=Path, help="A Jinja template to use instead."
    )
    add_setting_flags(parser, "sampling", declared(Sampling)).add_argument(
        "--json-schema-file", metavar="FILE", type=Path, help="Read --json-schema from a file."
    )
    add_load_flags(parser, services)
    for sampler, group in itertools.groupby(
        services.extensions.sampler_settings.items(), key=lambda pair: pair[1].group
    ):
        with suppress(argparse.ArgumentError):  # a flag of ours has that name
            add_setting_flags(parser, f"the sampler {sampler}", dict(group))


def ask_from(arguments: argparse.Namespace, source: str) -> Ask:
    """With no messages yet."""
    values, template = dict(vars(arguments)), None
    if path := arguments.chat_template:
        template = read_text(path, "template")
    if path := arguments.json_schema_file:
        if arguments.json_schema is not None:
            message = "Give --json-schema or --json-schema-file, not both."
            raise LoadstoneError(message, "invalid_request")
        schema = read_text(path, "schema").strip()
        values["json_schema"] = declared(Sampling)["json_schema"].parse(str(path), schema)
    setup = Setup(arguments.character, arguments.persona, arguments.preset)
    return Ask(source, (), setup, values, template)


def check_ask(services: Services, arguments: argparse.Namespace, ask: Ask) -> None:
    """Before anything slow. A lock's preset need not be here, and the lock checks its name."""
    setup = replace(ask.setup, preset=None) if arguments.lock else ask.setup
    services.replies.check(replace(ask, setup=setup))


def read_text(path: Path, what: str) -> str:
    if not (text := decode_text(read_at_most(path, LARGEST_TEXT))).strip():
        raise LoadstoneError(f"The {what} {path} is empty.")
    return text


def read_stdin() -> str:
    if len(data := sys.stdin.buffer.read(LARGEST_TEXT + 1)) > LARGEST_TEXT:
        raise LoadstoneError(f"The text on stdin is larger than {LARGEST_TEXT >> 20} MiB.")
    return decode_text(data)
