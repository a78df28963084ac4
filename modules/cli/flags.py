"""Flags that several commands share. Those for settings come from the settings' declarations."""

import argparse
import functools
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.protocol import LoadOptions
from loaders.registry import find_loaders
from loaders.settings import Setting, declared, updated
from modules.planning.planner import candidates


def add_common_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data-dir", metavar="FOLDER", help="Where chats and downloads are kept (LOADSTONE_HOME)."
    )
    parser.add_argument(
        "--model-dir",
        metavar="FOLDER",
        type=_folder,
        action="append",
        default=[],
        help="Another folder of models, read in place. May be repeated.",
    )
    parser.add_argument("--verbose", action="store_true", help="Show logs and tracebacks.")


def add_setting_flags(parser: argparse.ArgumentParser, title: str, group: type) -> None:
    section = parser.add_argument_group(title)
    for name, setting in declared(group).items():
        flag = f"--{name.replace('_', '-')}"
        options: dict[str, Any] = {
            "dest": name,
            "type": functools.partial(_parse, setting),
            "action": "extend" if setting.kind is tuple else "store",
            "metavar": "N" if setting.kind in (int, float) else "TEXT",
        }
        section.add_argument(flag, help=setting.help, **options)
        spellings = {
            f"--{word.replace('_', dash)}" for word in (name, *setting.aliases) for dash in "-_"
        }
        if others := sorted(spellings - {flag}):
            section.add_argument(*others, help=argparse.SUPPRESS, **options)


def load_options(arguments: argparse.Namespace) -> LoadOptions:
    options = updated(LoadOptions(), vars(arguments))
    candidates(find_loaders(), options.loader)  # a wrong name fails before any download
    return options


def _parse(setting: Setting, text: str) -> Any:
    try:
        return setting.parse("it", text)
    except LoadstoneError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _folder(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return path
