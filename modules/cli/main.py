"""Picks the command, and turns whatever goes wrong into one message and an exit status."""

import argparse
import io
import logging
import os
import sys
import traceback
from contextlib import closing
from typing import TextIO

from loaders.errors import LoadstoneError
from modules.cli.parsing import (
    COMMANDS,
    KEY_VARIABLE,
    add_common_flags,
    command,
    parser_for,
    settle_switches,
)
from modules.cli.terminal import escape_control_codes
from modules.home import Home
from modules.paths import data_folder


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
    logging.basicConfig(level=logging.ERROR, handlers=[log := _log_handler(arguments.verbose)])
    if arguments.verbose:
        logging.getLogger("loadstone").setLevel(logging.DEBUG)
    name = rest.pop(0) if rest and rest[0] in COMMANDS else ""
    home = None
    try:
        with closing(home := _open_home(name, rest, arguments)):
            parser = parser_for(name, shared, home)
            arguments = parser.parse_args(settle_switches(parser, rest), arguments)
            if "place_positionals" in arguments:
                arguments.place_positionals(arguments)
            escape_control_codes()  # not earlier, since Python's own help has colours
            log.setStream(sys.stderr)
            command(name).execute(arguments, home)
        return 0
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if arguments.verbose:
            traceback.print_exc()
        for problem in home.problems if home else ():  # one of these may be the cause
            print(f"Warning: {problem}", file=sys.stderr)
        expected = isinstance(error, (LoadstoneError, OSError))
        message = str(error) if expected else f"{error!r}. Add --verbose to see where."
        print(f"Error: {message}", file=sys.stderr)
        return 2 if getattr(error, "code", None) == "invalid_request" else 1


def _open_home(name: str, words: list[str], arguments: argparse.Namespace) -> Home:
    """Looks at the data folder before anything can write to it."""
    data, wants_help = data_folder(arguments.data_dir), {"-h", "--help"} & {*words}
    if not wants_help and name != "doctor":
        (bare := Home(data)).database.refuse_newer()
        if not name:
            command("recover").offer(bare)
    if name in ("list", "recover") or (wants_help and not name):
        return Home(data, arguments.model_dir, arguments.extensions)
    from modules.services import Services  # and with it most of the app

    return Services(data, arguments.model_dir, arguments.extensions)


def _log_handler(verbose: bool) -> "logging.StreamHandler[TextIO]":
    def without_traceback(record: logging.LogRecord) -> bool:
        if record.exc_info and not verbose:
            record.msg = f"{record.getMessage().strip()}: {record.exc_info[1]!r}"
            record.args = record.exc_info = None
        return True

    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(message)s"))
    handler.addFilter(without_traceback)
    return handler
