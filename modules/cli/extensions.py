"""List the extensions, turn one on or off, or make and test a new one."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.extensions.extension import Extension
from modules.extensions.host import Extensions
from modules.extensions.skeleton import write_skeleton
from modules.paths import ROOT
from modules.services import Services

_RUN_TESTS = (
    "import sys, unittest; sys.path.insert(0, sys.argv[1]); "
    "unittest.main(None, argv=['loadstone extensions test', 'discover', sys.argv[2]])"
)


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument(
        "action",
        nargs="?",
        choices=("enable", "disable", "new", "test"),
        help="new writes a working one, in the data folder or at a path. test runs its tests.",
    )
    parser.add_argument("name", metavar="NAME", nargs="?")
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    extensions, action, name = services.extensions, arguments.action, arguments.name
    if action and not name:
        raise LoadstoneError(f"Name the extension: extensions {action} NAME.", "invalid_request")
    if action == "new":
        _new(extensions, name, arguments.json)
    elif action == "test":
        _test(Path(name) if _is_path(name) else extensions.named(name).manifest.folder)
    else:
        if action:
            extensions.enable(name, action == "enable")
        _list(extensions, [extensions.named(name)] if action else extensions.all, arguments.json)


def _list(extensions: Extensions, listed: list[Extension], as_json: bool) -> None:
    active = extensions.active  # imports them, which finds their problems
    rows = [
        {
            "name": each.name,
            "title": each.title,
            "version": each.manifest.version,
            "path": str(each.manifest.folder),
            "enabled": extensions.is_enabled(each.name),
            "problem": each.problem or None,
        }
        for each in listed
    ]
    if as_json:
        print(json.dumps({"extensions": rows}))
        return
    width = max(len(each.name) for each in listed)
    for each in listed:
        state = "broken" if each.problem else "on" if each in active else "off"
        about = each.problem or each.manifest.description or each.title
        print(f"{each.name:<{width}}  {state:<6}  {about}")


def _new(extensions: Extensions, name: str, as_json: bool) -> None:
    if any(each.name == name for each in extensions.all):
        raise LoadstoneError(f"There is an extension {name} already. Choose another name.")
    folder = Path(name).expanduser().resolve() if _is_path(name) else extensions.folder / name
    write_skeleton(folder)
    print(json.dumps({"name": folder.name, "path": str(folder)}) if as_json else folder)
    print(
        f"Test it: loadstone extensions test {name}\n"
        f'Try it:  loadstone run MODEL "Hello" --extensions {name}',
        file=sys.stderr,
    )


def _test(folder: Path) -> None:
    if not any(folder.glob("test*.py")):
        raise LoadstoneError(f"{folder} has no test*.py.")
    if subprocess.call([sys.executable, "-I", "-B", "-c", _RUN_TESTS, ROOT, folder.resolve()]):
        raise LoadstoneError(f"The tests in {folder} failed.")


def _is_path(name: str) -> bool:
    return "/" in name or "\\" in name
