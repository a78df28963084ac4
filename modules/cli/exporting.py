"""Print a character or lorebook as V3 JSON, or a preset as YAML."""

import argparse
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("kind", choices=("character", "lorebook", "preset"))
    parser.add_argument("name", metavar="NAME-OR-ID")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="Write this new file instead. A character becomes a PNG card if it ends in .png.",
    )


def execute(arguments: argparse.Namespace, services: Services) -> None:
    kind, name, output = arguments.kind, arguments.name, arguments.output
    if output and output.suffix.lower() == ".png":
        if kind != "character":
            raise LoadstoneError("Only a character can be a PNG.", "invalid_request")
        data = services.gallery.export_character_png(name)
    elif kind == "character":
        data = services.gallery.export_character(name)
    elif kind == "lorebook":
        data = services.gallery.export_lorebook(name)
    else:
        data = services.presets.export(name)
        for note in services.presets.get(name).notes:
            print(note, file=sys.stderr)
    if output is None:
        sys.stdout.buffer.write(data.rstrip(b"\n") + b"\n")
        return
    try:
        with output.expanduser().open("xb") as file:
            file.write(data)
    except FileExistsError:
        raise LoadstoneError(f"{output} exists already. Choose another name.") from None
