"""Measure how far two loaders, models or sets of load settings disagree."""

import argparse
import json
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.cli.flags import add_lock_flag, add_model_argument, load_options
from modules.cli.generation import add_generation_flags, ask_from, check_ask
from modules.cli.prepare import prepare_wanted
from modules.evaluation.compare.comparer import Material
from modules.evaluation.compare.comparison import Comparison
from modules.evaluation.compare.plain import as_text
from modules.evaluation.compare.prompts import Prompts
from modules.evaluation.compare.sides import Side, read_settings
from modules.evaluation.perplexity import Text
from modules.evaluation.runner import Task
from modules.planning.options import Options
from modules.progress import TerminalProgress
from modules.services import Services

# Flags that set one load setting on both sides.
PAIRS = {
    "loader": "Two loaders, such as llama.cpp,transformers.",
    "cache_type": "Two cache types, such as f16,q8.",
    "environment": "Two installed environments of a loader, by their names.",
}


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    model = add_model_argument(parser)
    parser.add_argument(
        "other", metavar="OTHER", nargs="?", help="Side B's model, such as another quantisation."
    )
    add_lock_flag(parser, model)
    sides = parser.add_argument_group("the two sides, over the loading flags that both get")
    for name, about in PAIRS.items():
        sides.add_argument(f"--{name.replace('_', '-')}s", metavar="A,B", type=_pair, help=about)
    for letter in "ab":
        about = f"A load setting for side {letter.upper()}, such as quantise=4bit. May be repeated."
        sides.add_argument(
            f"--{letter}", metavar="NAME=VALUE", action="append", default=[], help=about
        )
    parser.add_argument(
        "--prompts", metavar="FILE", type=Path, help="One on each line, or JSONL or CSV."
    )
    parser.add_argument("--text", metavar="FILE", type=Path, help="The text that both sides read.")
    parser.add_argument("--json", action="store_true", help="Print JSON, with the whole replies.")
    add_generation_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    first, second = (_options(arguments, services, side) for side in (0, 1))
    if not any([arguments.lock, arguments.other, arguments.a, arguments.b, _paired(arguments, 0)]):
        message = "Say what to compare: --loaders A,B, --cache-types A,B, --environments A,B, "
        raise LoadstoneError(f"{message}a second model, or --b NAME=VALUE.", "invalid_request")
    material = Material(
        Prompts.at(arguments.prompts) if arguments.prompts else Prompts.default(),
        Text.at(arguments.text) if arguments.text else Text.default(),
        ask_from(arguments, "run"),
    )
    check_ask(services, arguments, material.ask)
    with TerminalProgress() as progress:
        if arguments.lock:  # it is side A
            model, first = prepare_wanted(services, arguments, first, progress, material.ask)
        else:
            model = services.find_model(arguments.model, progress)
        other = services.find_model(arguments.other, progress) if arguments.other else model
    comparison = run(services, Side(model, first), Side(other, second), material)
    print(json.dumps(comparison.as_json()) if arguments.json else as_text(comparison))


def run(services: Services, first: Side, second: Side, material: Material) -> Comparison:
    with TerminalProgress() as progress:
        return services.comparer.run(first, second, material, Task(show=progress))


def _options(arguments: argparse.Namespace, services: Services, side: int) -> Options:
    own = [*_paired(arguments, side), *(arguments.a, arguments.b)[side]]
    return {**load_options(arguments, services.specs), **read_settings(own, services.specs)}


def _paired(arguments: argparse.Namespace, side: int) -> list[str]:
    return [f"{name}={pair[side]}" for name in PAIRS if (pair := getattr(arguments, f"{name}s"))]


def _pair(text: str) -> list[str]:
    if len(names := [each.strip() for each in text.split(",")]) != 2 or not all(names):
        raise argparse.ArgumentTypeError(f"give two names with a comma between, not {text!r}")
    return names
