"""Flags that several commands share. Those for settings come from the settings' declarations."""

import argparse
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from loaders.settings import Setting
from modules.home import Home
from modules.planning.options import Options, load_settings, parse_options

_METAVARS: dict[type, str] = {int: "N", float: "N", list: "N,N", set: "ID,ID", dict: "ID:N,ID:N"}


def add_model_argument(parser: argparse.ArgumentParser) -> argparse.Action:
    return parser.add_argument("model", metavar="MODEL", help="A path, a library name or a hub id.")


def add_budget_flags(parser: argparse.ArgumentParser, budget: Setting) -> None:
    """For a command that reports on what is kept within a budget."""
    parser.add_argument("--budget", metavar="GIB", help=budget.help)
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def add_setting_flags(
    parser: argparse.ArgumentParser, title: str, settings: dict[str, Setting]
) -> Any:
    section = parser.add_argument_group(title)
    for name, setting in settings.items():
        flag = f"--{name.replace('_', '-')}"
        options: dict[str, Any] = {
            "dest": name,
            "type": functools.partial(_parse, setting),
            "action": "extend" if setting.kind in (tuple, set) else "store",
            "metavar": "|".join(setting.choices) or _METAVARS.get(setting.kind, "TEXT"),
        }
        if setting.kind is bool:
            options |= {"nargs": "?", "const": True, "metavar": "true|false"}
        section.add_argument(flag, help=setting.help.replace("%", "%%"), **options)
        spellings = {
            f"--{word.replace('_', dash)}" for word in (name, *setting.aliases) for dash in "-_"
        }
        if others := sorted(spellings - {flag}):
            section.add_argument(*others, help=argparse.SUPPRESS, **options)
        if setting.kind is bool:
            parser.set_defaults(switches=spellings | (parser.get_default("switches") or set()))
    return section


def add_load_flags(parser: argparse.ArgumentParser, home: Home) -> None:
    section = add_setting_flags(parser, "loading", load_settings(home.specs, command_line=True))
    for bits in (8, 4):
        flags, cache_type = (f"--cache-{bits}bit", f"--cache_{bits}bit"), f"q{bits}"
        options = {"dest": "cache_type", "action": "store_const", "const": cache_type}
        section.add_argument(*flags, help=f"The same as --cache-type {cache_type}.", **options)
        flags, size = (f"--load-in-{bits}bit", f"--load_in_{bits}bit"), f"{bits}bit"
        options = {"dest": "quantise", "action": "store_const", "const": size}
        section.add_argument(*flags, help=argparse.SUPPRESS, **options)


def add_lock_flag(parser: argparse.ArgumentParser, *positionals: argparse.Action) -> None:
    """With it, the first of `positionals`, which is the model, may be left out."""
    parser.add_argument(
        "--lock", metavar="FILE", type=Path, help="Rebuild what `lock` wrote. No model is needed."
    )
    # With nargs="?", argparse would no longer allow flags between the model and the rest.
    for action in positionals:
        action.required = False
    parser.set_defaults(place_positionals=functools.partial(_place, parser, positionals))


def _place(
    parser: argparse.ArgumentParser,
    positionals: Sequence[argparse.Action],
    arguments: argparse.Namespace,
) -> None:
    values = [value for each in positionals if (value := getattr(arguments, each.dest)) is not None]
    if arguments.lock and len(values) < len(positionals):
        values.insert(0, None)
    if missing := [str(each.metavar) for each in positionals[len(values) :]]:
        parser.error(f"the following arguments are required: {', '.join(missing)}")
    for action, value in zip(positionals, values, strict=True):
        setattr(arguments, action.dest, action.type(value) if callable(action.type) else value)


def load_options(arguments: argparse.Namespace, specs: Sequence[LoaderSpec]) -> Options:
    return parse_options(vars(arguments), specs, command_line=True)


def _parse(setting: Setting, text: str) -> Any:
    try:
        return setting.parse("it", text)
    except LoadstoneError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
