"""List the latest receipts, show one, clear them, or set their budget."""

import argparse
import json
from dataclasses import asdict

from modules.cli.flags import add_budget_flags
from modules.progress import TerminalProgress, format_size
from modules.receipts.divergence import printable
from modules.receipts.finding import with_model_hash
from modules.receipts.ledger import BUDGET, Ledger
from modules.receipts.summary import summarise, when
from modules.services import Services

LISTED = 20


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    about = "A receipt to show in full. `clear` deletes all but the chats' own."
    parser.add_argument("which", nargs="?", metavar="ID|clear", help=about)
    add_budget_flags(parser, BUDGET)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    if arguments.budget is not None:
        services.ledger.set_budget(arguments.budget)
    if arguments.which == "clear":
        services.ledger.own.clear()
    if arguments.which in (None, "clear"):
        _list(services.ledger, as_json=arguments.json)
    else:
        _show(services, arguments.which, as_json=arguments.json)


def _list(ledger: Ledger, *, as_json: bool) -> None:
    latest, used = ledger.latest(LISTED), ledger.own.size
    if as_json:
        receipts = [each.as_json() for each in latest]
        print(json.dumps({"budget_bytes": ledger.budget, "size_bytes": used, "receipts": receipts}))
        return
    for each in latest:
        model = each.making["model"]["name"] + ("" if each.texts else " (no prompt kept)")
        print(printable(f"{each.id}  {when(each)}  {each.source:<10}{model}"))
    print(f"{format_size(used)} of {format_size(ledger.budget)} is used, besides the chats' own.")


def _show(services: Services, receipt_id: str, *, as_json: bool) -> None:
    receipt = services.ledger.find(receipt_id)
    with TerminalProgress() as progress:
        receipt = with_model_hash(receipt, services.library, services.ledger.hashes, progress)
    if as_json:
        print(json.dumps(receipt.as_json() | {"texts": receipt.texts and asdict(receipt.texts)}))
        return
    for line in summarise(receipt):
        print(printable(f"{line.label:<12}{line.text}"))
        if line.more:
            print(printable(f"{'':<12}({'; '.join(line.more)})"))
