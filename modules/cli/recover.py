"""Replace a damaged database by its last automatic backup, and all that can be rescued since."""

import argparse
import sys
from collections.abc import Iterator

from loaders.errors import LoadstoneError
from modules.home import Home
from modules.storage.database import Database
from modules.storage.recovery import damage_in, recover
from modules.storage.upkeep import is_quick


def add_arguments(parser: argparse.ArgumentParser, home: Home) -> None:
    parser.add_argument(
        "--force", action="store_true", help="Do so even if no damage is found in the chats."
    )


def execute(arguments: argparse.Namespace, home: Home) -> None:
    for database in home.databases:
        database.close()  # the extensions' settings may have been read
    forced = [home.database] if arguments.force and home.database.exists else []
    broken = [
        each for each in home.databases if each in forced or damage_in(each, with_search=True)
    ]
    for database in broken:
        print(*_recovered(database), sep="\n")
    if not broken:
        print(f"No damage was found in {home.data}, so nothing was changed.")
        print("If a chat or a setting still cannot be read, add --force.")


def offer(home: Home) -> None:
    """Before the server starts. With nobody to ask, the error names the command."""
    for database in filter(is_quick, home.databases):
        if error := damage_in(database):
            if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
                raise error
            print(f"{error}\nDo that now? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise LoadstoneError("The database was left as it is.", error.code)
            print(*_recovered(database), sep="\n", file=sys.stderr)


def _recovered(database: Database) -> Iterator[str]:
    recovery = recover(database)
    start = f"the backup of {recovery.backup.when}, and " if recovery.backup else ""
    yield f"{database.path} now holds {start}all that could be rescued."
    if recovery.kept_in:
        yield f"The damaged file is kept in {recovery.kept_in}"
