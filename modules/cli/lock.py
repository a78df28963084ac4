"""Write a file that fixes a model, its loader's packages, its plan and its preset."""

import argparse
from dataclasses import replace
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.protocol import Message
from modules.cli.flags import add_model_argument, load_options
from modules.cli.generation import add_generation_flags, ask_from
from modules.cli.prepare import describe, prepare
from modules.files import write_whole
from modules.pinning.writing import check_can_lock, make_lock
from modules.progress import TerminalProgress
from modules.services import Services

USUAL = Path("loadstone.lock")
NO_SOURCE = "It is from no known commit, so another machine needs a copy of the model's files."


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "--output", metavar="FILE", type=Path, default=USUAL, help=f"{USUAL} unless set."
    )
    parser.add_argument("--force", action="store_true", help="Replace a file that is there.")
    add_generation_flags(parser, services, with_cast=False)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options, ask = load_options(arguments, services.specs), ask_from(arguments, "run")
    services.replies.check(ask)
    _check_free(path := arguments.output, arguments.force)
    with TerminalProgress() as progress:
        check_can_lock(model := prepare(services, arguments.model, options, progress))
        # Only a load shows which plan works, and only a prompt that the template does.
        loaded = services.manager.load(model, options, progress)
        progress.say(describe(loaded))
        services.replies.render(replace(ask, messages=(Message("user", "Hi"),)))
        shelf = services.installations.shelf_for(loaded.plan.loader)
        lock = make_lock(path, loaded, ask, services.replies, shelf, progress)
        if not lock.making["model"].get("source", {}).get("commit"):
            progress.say(NO_SOURCE)
    _check_free(path, arguments.force)
    write_whole(path, lock.text.encode())
    path.chmod(0o644)  # it is meant to be shared
    print(f"Locked {model.name} in {path}. Use it with --lock {path}")


def _check_free(path: Path, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise LoadstoneError(f"{path} is not a file. Name one with --output.", "invalid_request")
    if path.exists() and not force:
        message = (
            f"{path} is there already. Name another with --output, or replace it with --force."
        )
        raise LoadstoneError(message, "invalid_request")
