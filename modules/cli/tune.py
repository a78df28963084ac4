"""Measure which settings run a model fastest here, and keep them."""

import argparse
import json
import sys
from dataclasses import asdict

from modules.cli.flags import add_load_flags, add_model_argument, load_options
from modules.evaluation.runner import Task
from modules.evaluation.tuning.tuner import Tuner, forget_tuning
from modules.progress import TerminalProgress
from modules.services import Services
from modules.serving.tunings import Trial


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    add_model_argument(parser)
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--json", action="store_true", help="Print JSON.")
    either.add_argument("--forget", action="store_true", help="Go back to its usual settings.")
    add_load_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options = load_options(arguments, services.specs)
    with TerminalProgress() as progress:
        model = services.find_model(arguments.model, progress)
        if arguments.forget:
            had = forget_tuning(services.manager, model)
            outcome = "has its usual settings again" if had else "has not been tuned"
            progress.say(f"{model.name} {outcome}.")
            return
        tuning = Tuner(services.manager, model, options).run(Task(show=progress))
    if arguments.json:
        print(json.dumps(asdict(tuning)))
    else:
        print(f"{model.name}: {tuning.summary}\n{tuning.method}\n")
        print(*map(_describe, tuning.trials), tuning.reason({}), sep="\n\n")
    if tuning.settings:
        undo = "`loadstone tune MODEL --forget` undoes it."
        print(
            f"\nIt loads that way from now on, so its answers may differ. {undo}", file=sys.stderr
        )


def _describe(trial: Trial) -> str:
    lines = [f"{trial.setting} {trial.value}, against {trial.against}: {trial.outcome}"]
    if trial.rounds:
        rates = "Reads {:,.1f} tokens/s against {:,.1f}, and writes {:,.1f} against {:,.1f}."
        lines.append(rates.format(*trial.reading, *trial.writing))
    return "\n   ".join([*lines, trial.reason])
