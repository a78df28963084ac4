"""The commands by name, and their parsers. Only the one that is asked for is imported."""

import argparse
import importlib
from pathlib import Path
from types import ModuleType

from loaders.settings import TRUTHS
from modules.home import Home

KEY_VARIABLE = "LOADSTONE_API_KEY"

# Each with its file, which opens with its line of help.
COMMANDS = {
    "run": "run",
    "replay": "replay",
    "receipts": "receipts",
    "batch": "batch",
    "bench": "bench",
    "tune": "tune",
    "compare": "compare",
    "download": "download",
    "list": "listing",
    "plan": "plan",
    "lock": "lock",
    "loaders": "loaders",
    "remote": "remote",
    "repacks": "repacks",
    "prefixes": "prefixes",
    "extensions": "extensions",
    "import": "importing",
    "export": "exporting",
    "recover": "recover",
    "doctor": "doctor",
}


def command(name: str) -> ModuleType:
    """With no name, it is the server."""
    return importlib.import_module(f"modules.cli.{COMMANDS.get(name, 'serve')}")


def summary(name: str) -> str:
    source = Path(__file__).with_name(f"{COMMANDS.get(name, 'serve')}.py")
    return source.read_text("utf-8").split('"""')[1]


def parser_for(name: str, shared: argparse.ArgumentParser, home: Home) -> argparse.ArgumentParser:
    """Some of its flags come from the extensions."""
    others = (f"  {each:<12}{summary(each)}" for each in COMMANDS)
    parser = argparse.ArgumentParser(
        prog=f"loadstone {name}".strip(),
        description=summary(name),
        epilog=None if name else "\n".join(["commands, each with its own --help:", *others]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        parents=[shared],
        allow_abbrev=False,  # or a new flag could break a script that shortened an old one
    )
    flags = command(name) if name else importlib.import_module("modules.cli.serve_flags")
    flags.add_arguments(parser, home)
    return parser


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
    parser.add_argument(
        "--extensions",
        metavar="NAME-OR-PATH",
        nargs="+",
        action="extend",
        default=[],
        help="Turn these on too, for this run.",
    )
    parser.add_argument("--verbose", action="store_true", help="Show logs and tracebacks.")


def settle_switches(parser: argparse.ArgumentParser, words: list[str]) -> list[str]:
    """A flag that may stand alone takes the next word only if that is true or false."""
    switches, settled = parser.get_default("switches") or (), list(words)
    for place, word in enumerate(words[: words.index("--")] if "--" in words else words):
        following = words[place + 1 : place + 2]
        if word in switches and following and following[0].lower() not in TRUTHS:
            settled[place] = f"{word}=true"
    return settled


def _folder(text: str) -> Path:
    path = Path(text).expanduser().resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return path
