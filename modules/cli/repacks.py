"""List the cached GGUF repacks, clear them, or set their budget."""

import argparse
import json

from modules.cli.flags import add_budget_flags
from modules.progress import format_size
from modules.services import Services
from modules.serving.repack_cache import BUDGET


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("action", nargs="?", choices=("clear",), help="Delete them all.")
    add_budget_flags(parser, BUDGET)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    cache = services.repacks
    if arguments.budget is not None:
        cache.set_budget(arguments.budget)
    if arguments.action:
        cache.clear()
    copies = cache.copies()
    used = sum(copy.size for copy in copies)
    if arguments.json:
        rows = [
            {"model": c.model, "kind": c.kind, "path": str(c.path), "size_bytes": c.size}
            for c in copies
        ]
        print(json.dumps({"budget_bytes": cache.budget, "size_bytes": used, "repacks": rows}))
        return
    for copy in copies:
        gone = " (the model is gone)" if copy.is_orphaned else ""
        print(f"{format_size(copy.size):>9}  {copy.kind:<12}{copy.model}{gone}")
    print(f"{format_size(used)} of {format_size(cache.budget)} is used, in {cache.folder}.")
