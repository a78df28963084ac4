"""Import chats, characters, lorebooks, presets, a backup, or another app's whole folder."""

import argparse
import dataclasses
import json
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.characters.gallery import Imported
from modules.services import Services

MOST_LISTED = 50


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="A file, or a folder such as that of text-generation-webui or SillyTavern.",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    outcome = services.importer.import_paths([Path(text).expanduser() for text in arguments.paths])
    skipped = [f"{each.path}: {each.reason}" for each in outcome.skipped]
    if arguments.json:
        report = {
            "imported": [*map(_row, outcome.imported)],
            "already_here": [*map(_row, outcome.already_here)],
            "skipped": [*map(dataclasses.asdict, outcome.skipped)],
            "notes": outcome.notes,
        }
        print(json.dumps(report))
    elif outcome.succeeded:
        for each in outcome.imported if len(outcome.imported) <= MOST_LISTED else ():
            print(_plain(f"Imported the {_described(each)}"))
        if len(outcome.imported) != 1 or outcome.already_here:
            print(outcome.summary)
        sys.stdout.flush()
        for line in (*outcome.notes, *(f"Skipped {line}" for line in skipped)):
            print(_plain(line), file=sys.stderr)
    if not outcome.succeeded:
        raise LoadstoneError("\n".join(map(_plain, [outcome.summary, *outcome.notes, *skipped])))


def _described(each: Imported) -> str:
    if each.kind == "model-settings":
        return f"settings of {each.name}"
    has_id = each.id.casefold() != each.name.casefold()
    return f"{each.kind} {each.name}" + f" ({each.id})" * has_id


def _row(each: Imported) -> dict[str, str]:
    return {"kind": each.kind, "id": each.id, "name": each.name}


def _plain(line: str) -> str:
    """A file's text has nothing that a terminal would obey."""
    return "".join(" " if each < " " or "\x7f" <= each <= "\x9f" else each for each in line)
