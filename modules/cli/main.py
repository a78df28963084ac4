"""Picks the command, and turns whatever goes wrong into one message and an exit status."""

import argparse
import io
import logging
import os
import sys
import traceback
from types import ModuleType

from loaders.errors import LoadstoneError
from modules.cli import (
    batch,
    bench,
    compare,
    doctor,
    download,
    exporting,
    extensions,
    importing,
    listing,
    loaders,
    lock,
    plan,
    receipts,
    remote,
    repacks,
    replay,
    run,
    serve,
)
from modules.cli.access import KEY_VARIABLE
from modules.cli.flags import add_common_flags, settle_switches
from modules.paths import data_folder
from modules.services import Services

COMMANDS: dict[str, ModuleType] = {
    "run": run,
    "replay": replay,
    "receipts": receipts,
    "batch": batch,
    "bench": bench,
    "compare": compare,
    "download": download,
    "list": listing,
    "plan": plan,
    "lock": lock,
    "loaders": loaders,
    "remote": remote,
    "repacks": repacks,
    "extensions": extensions,
    "import": importing,
    "export": exporting,
    "doctor": doctor,
}


def main(argv: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    shared = argparse.ArgumentParser(prog="loadstone", add_help=False, allow_abbrev=False)
    add_common_flags(shared)  # they may stand before the command or after it
    arguments, rest = shared.parse_known_args(argv)
    # Taken out, so that no worker or other child process inherits it.
    arguments.key_from_environment = os.environ.pop(KEY_VARIABLE, None)
    logging.basicConfig(level=logging.ERROR, handlers=[_log_handler(arguments.verbose)])
    if arguments.verbose:
        logging.getLogger("loadstone").setLevel(logging.DEBUG)
    services = None
    try:
        data = data_folder(arguments.data_dir)
        services = Services(data, arguments.model_dir, arguments.extensions)
        command, parser = _command(rest, shared, services)
        arguments = parser.parse_args(settle_switches(parser, rest), arguments)
        if "place_positionals" in arguments:
            arguments.place_positionals(arguments)
        command.execute(arguments, services)
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        if services:  # one of these may be the cause
            for problem in (*services.extensions.problems, *services.catalogue.failures):
                print(f"Warning: {problem}", file=sys.stderr)
        expected = isinstance(error, (LoadstoneError, OSError))
        message = str(error) if expected else f"{error!r}. Add --verbose to see where."
        print(f"Error: {message}", file=sys.stderr)
        return 2 if getattr(error, "code", None) == "invalid_request" else 1


def _command(
    rest: list[str], shared: argparse.ArgumentParser, services: Services
) -> tuple[ModuleType, argparse.ArgumentParser]:
    """Takes the command's name off `rest`. Some of its flags come from the extensions."""
    name = rest.pop(0) if rest and rest[0] in COMMANDS else ""
    command = COMMANDS.get(name, serve)
    others = [f"  {each:<12}{module.__doc__}" for each, module in COMMANDS.items()]
    parser = argparse.ArgumentParser(
        prog=f"loadstone {name}".strip(),
        description=command.__doc__,
        epilog=None if name else "\n".join(["commands, each with its own --help:", *others]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[shared],
        allow_abbrev=False,  # or a new flag could break a script that shortened an old one
    )
    command.add_arguments(parser, services)
    return command, parser


def _log_handler(verbose: bool) -> logging.Handler:
    def without_traceback(record: logging.LogRecord) -> bool:
        if record.exc_info and not verbose:
            record.msg = f"{record.getMessage().strip()}: {record.exc_info[1]!r}"
            record.args = record.exc_info = None
        return True

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(message)s"))
    handler.addFilter(without_traceback)
    return handler
