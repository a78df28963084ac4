"""Print a chat, character, lorebook or preset, or write a backup of everything."""

import argparse
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.chat.chats import Chat
from modules.chat.exporting import as_json, as_markdown
from modules.chat.names import folded
from modules.moving.placing import new_file
from modules.services import Services

MOST_LISTED = 8


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("kind", choices=("chat", "character", "lorebook", "preset", "all"))
    parser.add_argument("name", metavar="NAME-OR-ID", help="For all, the new zip file to write.")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="Write this new file instead. With .png a character is a PNG card, and with .md a "
        "chat is Markdown.",
    )
    parser.add_argument(
        "--markdown", action="store_true", help="A chat's branch on show, instead of JSON."
    )


def execute(arguments: argparse.Namespace, services: Services) -> None:
    kind, name, output = arguments.kind, arguments.name, arguments.output
    suffix = ".md" if arguments.markdown else output.suffix.lower() if output else ""
    if suffix == ".png" and kind != "character":
        raise LoadstoneError("Only a character can be a PNG.", "invalid_request")
    if suffix == ".md" and kind != "chat":
        raise LoadstoneError("Only a chat can be Markdown.", "invalid_request")
    if kind == "all":
        if output:
            raise LoadstoneError("Name the file once: `export all FILE`.", "invalid_request")
        services.backups.write(path := Path(name).expanduser())
        print(f"Wrote the backup {path}")
    elif output:
        with new_file(output.expanduser()) as file:
            file.write(_exported(services, kind, name, suffix))
    elif sys.stdout.isatty():  # as text, so that control codes are escaped
        print(_exported(services, kind, name, suffix).decode(errors="replace").rstrip("\n"))
    else:
        sys.stdout.buffer.write(_exported(services, kind, name, suffix).rstrip(b"\n") + b"\n")


def _exported(services: Services, kind: str, name: str, suffix: str) -> bytes:
    gallery = services.gallery
    if kind == "chat":
        whole = services.store.whole(chat := _chat(services.store.chats(), name))
        if suffix != ".md":
            return as_json(whole)
        character = gallery.characters().get(chat.setup.character or "", "")
        return as_markdown(whole, character, gallery.personas().get(chat.setup.persona or "", ""))
    if kind == "character":
        return (gallery.export_character_png if suffix == ".png" else gallery.export_character)(
            name
        )
    if kind == "lorebook":
        return gallery.export_lorebook(name)
    data = services.presets.export(name)
    for note in services.presets.get(name).notes:
        print(note, file=sys.stderr)
    return data


def _chat(chats: list[Chat], wanted: str) -> Chat:
    """By its id, or its title in any case."""
    words = " ".join(folded(wanted).split())
    found = [chat for chat in chats if chat.id == wanted]
    found = found or [chat for chat in chats if folded(chat.title) == words]
    if len(found) == 1:
        return found[0]
    likely = found or [chat for chat in chats if words in folded(chat.title)] or chats
    known = ", ".join(f"{chat.id} ({chat.title!r})" for chat in likely[:MOST_LISTED])
    problem = (
        f"More than one chat is called {wanted!r}." if found else f"There is no chat {wanted!r}."
    )
    raise LoadstoneError(f"{problem} Try {known}." if known else problem, "invalid_request")
