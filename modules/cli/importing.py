"""Import characters, lorebooks and presets, or another app's whole folder."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.chat.importing import Importer
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="A file, or a folder such as that of text-generation-webui or SillyTavern.",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    paths = [Path(text).expanduser() for text in arguments.paths]
    outcome = Importer(services.gallery, services.presets).import_paths(paths)
    skipped = [f"{each.path}: {each.reason}" for each in outcome.skipped]
    if arguments.json:
        report = {
            "imported": [{"kind": i.kind, "id": i.id, "name": i.name} for i in outcome.imported],
            "skipped": [dataclasses.asdict(each) for each in outcome.skipped],
            "notes": outcome.notes,
        }
        print(json.dumps(report))
    elif outcome.imported:
        for each in outcome.imported:
            print(f"Imported the {each.kind} {each.name}", flush=True)
        for line in (*outcome.notes, *(f"Skipped {line}" for line in skipped)):
            print(line, file=sys.stderr)
    if not outcome.imported:
        raise LoadstoneError("\n".join(["Nothing was imported.", *skipped]))
