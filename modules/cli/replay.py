"""Make a reply again from its receipt, or say what has changed."""

import argparse
import json
import sys

from modules.cli.flags import add_load_flags, load_options
from modules.progress import TerminalProgress
from modules.receipts.divergence import printable
from modules.receipts.verdict import Verdict
from modules.services import Services


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument("id", metavar="RECEIPT-ID", help="`loadstone receipts` lists the latest.")
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    add_load_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    overrides = load_options(arguments, services.specs)
    with TerminalProgress() as progress:
        verdict = services.replay(arguments.id, progress).run(overrides)
    if arguments.json:
        print(json.dumps(verdict.as_json()))
    elif verdict.divergence:
        print(_in_words(verdict))
    else:
        print(verdict.written.text, flush=True)
        print(_in_words(verdict), file=sys.stderr)
    if verdict.divergence:
        raise SystemExit(1)


def _in_words(verdict: Verdict) -> str:
    lines = [verdict.headline]
    if verdict.divergence:
        lines += [f"  {line}" for line in verdict.divergence.lines(("Then", "Now"))]
    if verdict.changes:
        lines.append("What has changed:" if verdict.divergence else "Though this has changed:")
        lines += [f"  {change}" for change in verdict.changes]
    return "\n".join(map(printable, filter(None, [*lines, *verdict.notes, verdict.likely_cause])))
