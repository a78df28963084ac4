"""Download a model from the Hugging Face hub, and print where it is."""

import argparse
import json

from modules.library.address import parse_address
from modules.library.inspection import gguf_stem
from modules.progress import TerminalProgress
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("repo", metavar="REPO", help="owner/name, owner/name:branch, or a URL.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    with TerminalProgress() as progress:
        path = services.own_models.download(parse_address(arguments.repo), progress)
    name = gguf_stem(path.relative_to(services.own_models.folder).as_posix())
    print(json.dumps({"name": name, "path": str(path)}) if arguments.json else path)
