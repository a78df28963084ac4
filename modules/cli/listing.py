"""List the models in the library."""

import argparse
import json
import sys

from modules.home import Home
from modules.library.catalog import Broken, entry_json
from modules.library.inspection import Model
from modules.progress import format_size


def add_arguments(parser: argparse.ArgumentParser, home: Home) -> None:
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, home: Home) -> None:
    entries = home.library.scan()
    if arguments.json:
        print(json.dumps({"models": [entry_json(entry) for entry in entries]}))
    elif not entries:
        print(
            "The library is empty. Get a model with `download`, or add --model-dir.",
            file=sys.stderr,
        )
    else:
        width = max(len(entry.name) for entry in entries)
        for entry in entries:
            print(f"{entry.name:<{width}}  {_summary(entry)}")
    for offer in home.library.offers():
        print(
            f"{offer.app} has {offer.count} more in {offer.path}. "
            "Add that folder with --model-dir, or on the Models tab.",
            file=sys.stderr,
        )


def _summary(entry: Model | Broken) -> str:
    if isinstance(entry, Broken):
        return f"unusable: {entry.problem}"
    facts, kind = entry.facts, "  for embeddings" if entry.facts.embeds else ""
    if facts.served:
        return f"{facts.format:<12} {facts.architecture} at {facts.served.hosts}{kind}"
    return f"{facts.format:<12} {facts.architecture:<10} {format_size(entry.size):>9}{kind}"
