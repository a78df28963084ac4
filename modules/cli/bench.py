"""Measure each plan of a model, or an OpenAI server under load."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.cli import bench_serving
from modules.cli.flags import add_load_flags, add_lock_flag, load_options
from modules.cli.plan import describe_recommendation
from modules.cli.prepare import prepare_wanted
from modules.evaluation.perplexity import Text
from modules.evaluation.runner import Task
from modules.evaluation.table.export import as_csv, as_json, as_markdown
from modules.evaluation.table.measure import Measurement
from modules.planning.options import load_settings
from modules.planning.probe import probe_hardware
from modules.progress import TerminalProgress
from modules.services import Services
from modules.serving.kept_plans import OPEN

FOR_A_SERVER = (*bench_serving.SETTINGS, "sharegpt", "served", "api_key")
FOR_A_MODEL = ("text", "only", "history", "csv", "lock")


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    what = parser.add_mutually_exclusive_group()
    what.add_argument("model", metavar="MODEL", nargs="?", help="A path, a name or a hub id.")
    what.add_argument("--serving", metavar="URL", help="The address of any OpenAI server.")
    add_lock_flag(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="Print JSON.")
    form.add_argument("--csv", action="store_true", help="Print a model's table as CSV.")
    section = parser.add_argument_group("with MODEL")
    section.add_argument("--text", metavar="FILE", type=Path, help="The text for perplexity.")
    section.add_argument("--only", choices=["perplexity"], help="Skip the timings and memory.")
    section.add_argument(
        "--history", action="store_true", help="Print its saved tables, and measure nothing."
    )
    bench_serving.add_arguments(parser)
    add_load_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    if arguments.serving is not None:
        loading = load_settings(services.specs, command_line=True)
        _refuse(arguments, (*FOR_A_MODEL, *loading), "MODEL")
        return bench_serving.execute(arguments)
    if arguments.model is None and (arguments.history or not arguments.lock):
        raise LoadstoneError("Give MODEL, or a server with --serving URL.", "invalid_request")
    _refuse(arguments, FOR_A_SERVER, "--serving")
    return (_print_history if arguments.history else _measure)(arguments, services)


def _measure(arguments: argparse.Namespace, services: Services) -> None:
    options = load_options(arguments, services.specs)
    text = Text.at(arguments.text) if arguments.text else Text.default()
    with TerminalProgress() as progress:
        if arguments.lock:  # which leaves one plan
            model, options = prepare_wanted(services, arguments, options, progress)
        else:
            model = services.find_model(arguments.model, progress)
        parts = services.manager, services.tables, model, options, text
        table = Measurement(*parts, is_timed=not arguments.only).run(Task(show=progress))
    if arguments.csv:
        print(as_csv([table]), end="")
    else:
        print((as_json if arguments.json else as_markdown)(table), end="")
    if all(row.problem for row in table.rows):
        causes = dict.fromkeys(row.problem for row in table.rows)
        raise LoadstoneError(" ".join(["No plan could be measured.", *causes]))
    usual = {name: value for name, value in options.items() if name not in OPEN}
    advice = services.advisor.advise(model, usual, probe_hardware())
    if not (arguments.only or arguments.lock) and (found := services.recommender.recommend(advice)):
        print(f"\n{describe_recommendation(found)}", file=sys.stderr)


def _print_history(arguments: argparse.Namespace, services: Services) -> None:
    with TerminalProgress() as progress:
        model = services.find_model(arguments.model, progress)
    tables = services.tables.tables(str(model.path))
    if arguments.json:
        print(json.dumps({"tables": [asdict(table) for table in tables]}))
    else:
        print(as_csv(tables) if arguments.csv else "\n".join(map(as_markdown, tables)), end="")
    if not tables:
        print(f"{model.name} has not been measured.", file=sys.stderr)


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], belongs_with: str) -> None:
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False:
            flag = "--model" if name == "served" else f"--{name.replace('_', '-')}"
            raise LoadstoneError(f"{flag} goes with {belongs_with}.", "invalid_request")
