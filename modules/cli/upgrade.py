"""`loaders upgrade`: builds the new environment, and offers a comparison before it is used."""

import sys

from loaders.errors import LoadstoneError
from modules.cli import compare
from modules.environments.shelf import Shelf
from modules.evaluation.compare.comparer import Material
from modules.evaluation.compare.comparison import Comparison
from modules.evaluation.compare.plain import as_text
from modules.evaluation.compare.upgrades import UpgradeCheck
from modules.library.inspection import Model
from modules.progress import TerminalProgress
from modules.services import Services

SAFE = ("identical", "close")


def named_model(
    services: Services, check: UpgradeCheck, wanted: str, progress: TerminalProgress
) -> Model:
    """For --compare, which may name none."""
    if model := services.find_model(wanted, progress) if wanted else check.usual_model:
        return model
    message = f"No model has replied on {check.shelf.spec.id} yet. Name one: --compare MODEL."
    raise LoadstoneError(message, "invalid_request")


def settle(services: Services, check: UpgradeCheck, model: Model | None) -> None:
    """Switches to the environment on offer, or stays. With a `model`, nothing is asked."""
    shelf, name = check.shelf, check.shelf.spec.id
    again = f"`loadstone loaders upgrade {name}` switches to the new one, which is kept."
    if model:
        if (kind := _compare(services, check, model).verdict.kind) not in SAFE:
            shelf.stay()
            raise LoadstoneError(f"The verdict is {kind!r}, so {name} stays as it was. {again}")
    elif sys.stdin.isatty() and sys.stderr.isatty() and not _is_wanted(services, check):
        shelf.stay()
        _say(f"{name} stays as it was. {again}")
        return
    _switch(shelf)


def _is_wanted(services: Services, check: UpgradeCheck) -> bool:
    _say("The new environment is built beside the old one, and may give other answers.")
    if usual := check.usual_model:
        if not _agrees(f"Compare them on {usual.name} first?", default=True):
            return True
        model = usual
    elif wanted := _ask("Name a model to compare them on, or press Enter to switch now:"):
        with TerminalProgress() as progress:
            model = services.find_model(wanted, progress)
    else:
        return True
    is_safe = _compare(services, check, model).verdict.kind in SAFE
    return _agrees("Switch to the new one?", default=is_safe)


def _compare(services: Services, check: UpgradeCheck, model: Model) -> Comparison:
    """It is shown on stderr, since the command's result is the loader's state."""
    try:
        comparison = compare.run(services, *check.sides(model, {}), Material())
    except LoadstoneError as error:
        message = f"{check.shelf.spec.id} stays as it was, since it was not compared. {error}"
        raise LoadstoneError(message, error.code) from error
    _say(f"{as_text(comparison)}\n")
    return comparison


def _switch(shelf: Shelf) -> None:
    pair = ",".join(each.folder.name for each in (shelf.current, shelf.offered) if each)
    shelf.switch()
    _say(f"The old one is kept: `loadstone loaders rollback {shelf.spec.id}` goes back.")
    _say(f"`loadstone compare MODEL --environments {pair}` shows how their answers differ.")


def _agrees(question: str, *, default: bool) -> bool:
    answers = {"": default, "y": True, "yes": True, "n": False, "no": False}
    while (answer := _ask(f"{question} [{'Y/n' if default else 'y/N'}]").lower()) not in answers:
        _say("Answer y or n.")
    return answers[answer]


def _ask(question: str) -> str:
    print(question, end=" ", file=sys.stderr, flush=True)
    if not (line := sys.stdin.readline()):
        raise LoadstoneError("There was no answer, so the old environment stays in use.")
    return line.strip()


def _say(text: str) -> None:
    print(text, file=sys.stderr)
