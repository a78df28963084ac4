"""List the loaders, or install, upgrade, roll back or remove one."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from modules.cli import upgrade
from modules.environments.environment import Environment
from modules.environments.shelf import Shelf
from modules.planning.options import find_loader
from modules.progress import Report, TerminalProgress, format_size
from modules.services import Services
from modules.serving.installations import Installations

ACTIONS = ("install", "upgrade", "rollback", "remove")


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("action", nargs="?", choices=ACTIONS, help="Unset, list them.")
    parser.add_argument("name", nargs="?", metavar="NAME", help="The loader.")
    parser.add_argument(
        "--folder", type=_path, help="With install: your own copy of ExLlama v1 or QuIP#."
    )
    parser.add_argument("--python", help="With --folder: the interpreter that runs it.")
    parser.add_argument("--old", action="store_true", help="With remove: keep the one in use.")
    parser.add_argument(
        "--compare",
        metavar="MODEL",
        nargs="?",
        const="",
        help="With upgrade: switch only if this model, or the last used, answers much the same.",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    installations, specs = services.installations, services.specs
    _check_call(arguments)
    for failure in services.catalogue.failures:
        print(failure, file=sys.stderr)
    if arguments.action:
        spec, shelf = find_loader(specs, arguments.name), installations.shelf(arguments.name)
        if spec.environment != spec.id and arguments.action != "install":
            lent = f"{spec.id} runs in the environment of {spec.environment}"
            raise LoadstoneError(f"{lent}. Name that loader instead.", "invalid_request")
        with TerminalProgress() as progress:
            _act(arguments, services, shelf, progress)
        specs = [spec]
    described = [describe(spec, installations) for spec in specs]
    print(json.dumps({"loaders": described}) if arguments.json else "\n".join(map(line, described)))


def describe(spec: LoaderSpec, installations: Installations) -> dict[str, Any]:
    shelf = installations.shelf_for(spec) if spec.engine else None
    current = shelf.current if shelf else None
    record = current.record if current else None
    return {
        "loader": spec.id,
        "installed": bool(record),
        "status": installations.status(spec),
        "build": record and record.build,
        "versions": record.versions if record else {},
        "environment": _folder(current),
        "previous_environment": _folder(shelf.previous if shelf else None),
        "can_upgrade": bool(shelf and (shelf.is_outdated or shelf.may_improve)),
        "install_mib": shelf.size // 2**20 if shelf else 0,
    }


def line(described: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in described["versions"].items())
    return f"{described['loader']:<12} {described['status']} {versions}".rstrip()


def _check_call(arguments: argparse.Namespace) -> None:
    action, is_own = arguments.action, arguments.folder or arguments.python
    if action and not arguments.name:
        mistake = f"Name the loader to {action}. `loadstone loaders` lists them."
    elif is_own and not (action == "install" and arguments.folder and arguments.python):
        mistake = "--folder and --python go together, with install."
    elif arguments.old and action != "remove":
        mistake = "--old goes with remove."
    elif arguments.compare is not None and action != "upgrade":
        mistake = "--compare goes with upgrade."
    else:
        return
    raise LoadstoneError(mistake, "invalid_request")


def _act(
    arguments: argparse.Namespace, services: Services, shelf: Shelf, progress: TerminalProgress
) -> None:
    if arguments.action == "rollback":
        shelf.roll_back()
    elif arguments.action == "remove":
        shelf.remove(keep_current=arguments.old)
    elif arguments.folder:
        shelf.adopt(arguments.folder, _interpreter(arguments.python), progress)
    elif arguments.action == "upgrade":
        _upgrade(services, shelf, arguments.compare, progress)
    elif shelf.current:
        progress.say(f"{shelf.spec.id} is already installed.")
    else:
        _build(shelf, shelf.install, progress)


def _upgrade(
    services: Services, shelf: Shelf, wanted: str | None, progress: TerminalProgress
) -> None:
    check, before = services.upgrade_check(shelf), shelf.current
    model = None if wanted is None else upgrade.named_model(services, check, wanted, progress)
    _build(shelf, shelf.offer_upgrade, progress)
    if shelf.offered:
        upgrade.settle(services, check, model)
    elif before:
        progress.say(f"{shelf.spec.id} is already up to date.")


def _build(shelf: Shelf, work: Callable[[Report], list[str]], progress: TerminalProgress) -> None:
    name = shelf.spec.id
    if shelf.size:
        progress.say(f"Installing {name} takes about {format_size(shelf.size)} of disk.")
    try:
        progress.say(" ".join(work(progress)))
    except LoadstoneError as error:
        raise LoadstoneError(f"Nothing about {name} has changed. {error}") from error


def _interpreter(text: str) -> Path:
    if not (found := shutil.which(os.path.expanduser(text))):
        raise LoadstoneError(f"There is no program {text}.", "invalid_request")
    return _path(found)


def _path(text: str) -> Path:
    """Links are not followed: a virtual environment's Python is one."""
    return Path(os.path.abspath(os.path.expanduser(text)))


def _folder(environment: Environment | None) -> str | None:
    return str(environment.folder) if environment else None
