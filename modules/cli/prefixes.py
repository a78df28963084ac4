"""Show how much the prefix cache takes on disk, clear it, or set its budget."""

import argparse
import json

from modules.progress import format_size
from modules.services import Services
from modules.serving.prefix_cache import BUDGET


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("action", nargs="?", choices=("clear",), help="Delete it. The chats stay.")
    parser.add_argument("--budget", metavar="GIB", help=BUDGET.help)
    parser.add_argument("--json", action="store_true", help="Print JSON.")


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
