"""Show the ranked ways to run a model, and why the others are rejected."""

import argparse
import json
import sys
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.cli.flags import add_load_flags, load_options
from modules.evaluation.reports import ranking_json
from modules.evaluation.table.recommendation import Recommendation
from modules.library.inspection import Model
from modules.library.wanted import hub_address, local_model
from modules.planning.machine_file import read_machine
from modules.planning.options import Options
from modules.planning.plan import Plan
from modules.planning.probe import probe_hardware
from modules.services import Services
from modules.serving.kept_plans import OPEN


def add_arguments(parser: argparse.ArgumentParser, services: Services) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="A path, a library name or a hub id. No weights are needed."
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument(
        "--accept",
        action="store_true",
        help="Load the recommended plan from now on, or that of --loader and --cache-type.",
    )
    either.add_argument(
        "--hardware",
        metavar="FILE",
        type=Path,
        help="Plan for the machine in this JSON file, as if every loader were installed.",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")
    add_load_flags(parser, services)


def execute(arguments: argparse.Namespace, services: Services) -> None:
    options = load_options(arguments, services.specs)
    other_machine = read_machine(arguments.hardware) if arguments.hardware else None
    model = _find(arguments.model, services)
    if arguments.accept:
        options = _accept(model, options, services)
    recommended = None
    if other_machine:
        ranking = services.advisor.rank_elsewhere(model.facts, other_machine, options)
        notes = ranking.notes
    else:
        advice = services.advisor.advise(model, options, probe_hardware())
        ranking, notes = advice.ranking, advice.notes
        if ranking.plans:
            notes += services.drafts.choose(model, ranking.plans[0], probe_hardware).notes
        recommended = services.recommender.recommend(advice)
    for note in notes:
        print(note, file=sys.stderr)
    facts = model.facts
    if arguments.json:
        print(json.dumps(ranking_json(model, ranking, recommended)))
        return
    print(f"{model.name}: {facts.format}, {facts.architecture}\n")
    for number, plan in enumerate(ranking.plans, 1):
        print(f"{number}. {_describe(plan)}\n")
    if recommended:
        print(f"{describe_recommendation(recommended)}\n")
    if ranking.rejected:
        print("Rejected" if ranking.plans else "No loader can run it.")
    for loader, reason in ranking.rejected.items():
        print(f"   {loader}: {reason}")


def describe_recommendation(found: Recommendation) -> str:
    step = "It is the plan that the model has."
    if found.is_new:
        step = "It can change the model's answers. `loadstone plan MODEL --accept` switches to it."
    return f"Recommended: {found.plan.summary}\n   {found.reason}\n   {step}"


def _accept(model: Model, options: Options, services: Services) -> Options:
    """Returns the options that now give that plan."""
    if model.facts.served or model.facts.embeds or not model.files:
        message = "Only a chat model whose weights are on this machine keeps a plan."
        raise LoadstoneError(message, "invalid_request")
    advice = services.advisor.advise(model, options, probe_hardware())
    found = None if options.keys() & OPEN.keys() else services.recommender.recommend(advice)
    services.advisor.accept(advice, plan := found.plan if found else advice.loadable()[0])
    print(f"With these settings, {model.name} now loads with {plan.summary}.", file=sys.stderr)
    return {name: value for name, value in options.items() if name not in OPEN}


def _find(wanted: str, services: Services) -> Model:
    library = services.library
    if model := local_model(library, wanted, weights_needed=False):
        return model
    return services.own_models.preview(hub_address(library, wanted))


def _describe(plan: Plan) -> str:
    lines = [f"{plan.summary}{'' if plan.fits else ': does not fit'}"]
    if plan.loader.at_address:
        return "\n   ".join([*lines, f"Its context is {plan.ctx_size:,} tokens.", *plan.reasons])
    lines += [
        f"{use.name}: takes {use.total:,} of the {use.free:,} MiB free "
        f"(weights {use.weights:,}, cache {use.cache:,}, working {use.working:,})"
        for use in plan.placement.devices
    ]
    if plan.largest_context:
        lines.append(f"The largest context that fits this way is {plan.largest_context:,} tokens.")
    return "\n   ".join([*lines, *plan.all_reasons])
