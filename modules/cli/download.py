"""Download a model from the Hugging Face hub, and print where it is."""

import argparse
import json

from modules.library.address import parse_address
from modules.progress import TerminalProgress
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("repo", metavar="REPO", help="owner/name, owner/name:branch, or a URL.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    with TerminalProgress() as progress:
        path = services.download(parse_address(arguments.repo), progress)
    model = services.library.at(path)
    print(json.dumps({"name": model.name, "path": str(path)}) if arguments.json else path)
