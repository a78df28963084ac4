"""The steps that `run` and the server share on the way to a loaded model."""

import argparse
from contextlib import suppress

from loaders.errors import LoadstoneError
from modules.chat.ask import Ask
from modules.library.inspection import Model
from modules.library.wanted import hub_address, local_model
from modules.pinning.lockfile import Lock, read_lock
from modules.pinning.rebuilding import Rebuilder
from modules.planning.options import Options
from modules.planning.probe import probe_hardware
from modules.progress import TerminalProgress
from modules.services import Services
from modules.serving.loaded import Loaded


def prepare(services: Services, wanted: str, options: Options, progress: TerminalProgress) -> Model:
    """A model that cannot be loaded fails here, before anything slow has begun."""
    model = services.find_model(wanted, progress)
    services.advisor.advise(model, options, probe_hardware()).loadable()
    return model


def prepare_wanted(
    services: Services,
    arguments: argparse.Namespace,
    options: Options,
    progress: TerminalProgress,
    ask: Ask | None = None,
) -> tuple[Model, Options]:
    """The model that is named or locked, and the options to load it with."""
    if not arguments.lock:
        return prepare(services, arguments.model, options, progress), options
    lock = read_lock(arguments.lock)
    flags = {**ask.values, "chat_template": ask.template} if ask else {}
    rebuilder = Rebuilder(lock, services.replies, services.advisor, services.own_models, progress)
    rebuilt = rebuilder.rebuild(_named(services, arguments.model, lock), options, flags)
    for warning in rebuilt.warnings:
        progress.say(f"Warning: Replies may differ from those under {lock.path.name}. {warning}")
    services.manager.holds[rebuilt.model.path] = rebuilt.hold
    return rebuilt.model, rebuilt.hold.options


def _named(services: Services, wanted: str | None, lock: Lock) -> Model | None:
    """None where the lock is to find it. Its own repository's id means the locked commit."""
    if wanted is None:
        return None
    library, source = services.library, lock.making["model"].get("source", {})
    with suppress(LoadstoneError):
        address = hub_address(library, wanted)
        if (
            address.repo.lower() == source.get("repo", "").lower()
            and address.revision in ("main", source.get("commit"))
            and address.path in ("", source.get("path"))
        ):
            return None
    if model := local_model(library, wanted):
        return model
    if wanted == lock.making["model"]["name"]:
        return None
    raise lock.refusal([f"It is for {lock.making['model']['name']}, and {wanted} is not here."])


def describe(loaded: Loaded) -> str:
    lines = [
        f"Loaded {loaded.model.name} with {loaded.plan.summary}.",
        *(f"  {reason}" for reason in (*loaded.notes, *loaded.plan.reasons)),
        *(f"  Not {plan}: {reason}" for plan, reason in loaded.passed_over.items()),
        *(f"Warning: {warning}" for warning in (*loaded.changes, *loaded.warnings)),
    ]
    return "\n".join(lines)
