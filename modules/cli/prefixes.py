"""Show how much the prefix cache takes on disk, clear it, or set its budget."""

import argparse
import json

from modules.cli.flags import add_budget_flags
from modules.progress import format_size
from modules.services import Services
from modules.serving.prefix_cache import BUDGET


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("action", nargs="?", choices=("clear",), help="Delete it. The chats stay.")
    add_budget_flags(parser, BUDGET)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    cache = services.prefixes
    if arguments.budget is not None:
        cache.set_budget(arguments.budget)
    if arguments.action:
        cache.clear()
    if arguments.json:
        print(json.dumps({"budget_bytes": cache.budget, "size_bytes": cache.size}))
    else:
        used, budget = format_size(cache.size), format_size(cache.budget)
        print(f"{used} of {budget} is used, in {cache.folder}.")
