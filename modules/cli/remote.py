"""List, add, edit, test or remove models that run at an OpenAI-compatible address."""

import argparse
import getpass
import sys

from loaders.errors import LoadstoneError
from modules.files import decode_text
from modules.library.remote_models import read_remote
from modules.services import Services
from modules.serving.remotes import Changes


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("action", nargs="?", choices=("add", "edit", "test", "remove"))
    parser.add_argument("name", metavar="NAME", nargs="?", help="Its name in the library.")
    parser.add_argument(
        "addresses", metavar="ADDRESS", nargs="*", help="The server's, or each replica's."
    )
    parser.add_argument(
        "--model", metavar="ID", help="The server's name for it, if it has several."
    )
    parser.add_argument(
        "--embeddings", action=argparse.BooleanOptionalAction, help="It is an embedding model."
    )
    keys = parser.add_mutually_exclusive_group()
    keys.add_argument(
        "--ask-key",
        action="store_true",
        help="Ask for the key, or read it from stdin, and save it.",
    )
    keys.add_argument("--key-env", metavar="VARIABLE", help="Read the key from this, each time.")
    keys.add_argument("--no-key", action="store_true", help="Forget the key.")


def execute(arguments: argparse.Namespace, services: Services) -> None:
    action, name, remotes = arguments.action, arguments.name, services.remotes
    if not action:
        _list(services)
    elif name is None:
        raise LoadstoneError(f"Say which model: `remote {action} NAME`.", "invalid_request")
    elif action in ("add", "edit"):
        save = remotes.add if action == "add" else remotes.edit
        summary, *notes = save(name, _changes(arguments))
        print(summary)
        for note in notes:
            print(f"Warning: {note}", file=sys.stderr)
    elif arguments.addresses:
        raise LoadstoneError(f"`remote {action}` takes only a name.", "invalid_request")
    elif action == "remove":
        services.delete_model(remotes.models.find(name))
        print(f"{name} is removed.")
    else:
        results = remotes.test(name)
        for text in (text for has_answered, text in results if has_answered):
            print(text)
        if failures := [text for has_answered, text in results if not has_answered]:
            raise LoadstoneError("\n".join(failures))


def _list(services: Services) -> None:
    if not (paths := services.remotes.models.paths()):
        print("There is none. Add one with `remote add NAME ADDRESS`.", file=sys.stderr)
    for name, path in paths.items():
        try:
            remote = read_remote(path)
        except LoadstoneError as error:
            print(f"{name}: {error}")
            continue
        key = f", with the key in {remote.key_variable}" * bool(remote.key_variable)
        key += ", with a saved key" * bool(remote.key)
        print(f"{name}: {remote.model} at {' '.join(remote.addresses)}{key}")


def _changes(arguments: argparse.Namespace) -> Changes:
    key = "" if arguments.no_key else None
    if arguments.ask_key:
        is_typed = sys.stdin.isatty()
        key = getpass.getpass("Key: ") if is_typed else decode_text(sys.stdin.buffer.read())
        if not key.strip():
            raise LoadstoneError("No key was given.", "invalid_request")
    addresses = " ".join(arguments.addresses) or None
    return Changes(addresses, arguments.model, arguments.embeddings, key, arguments.key_env)
