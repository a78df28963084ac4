"""What stands above the transcript: why no model is ready, or what to know of the one that is."""

from loaders.server_dialect import FIELDS_FOR_PEOPLE
from modules.library.address import Address
from modules.services import Services
from modules.serving.loaded import Loaded
from modules.ui.panel import macros

STARTER = Address("HuggingFaceTB/SmolLM2-360M-Instruct")
NEEDED_FIELDS = {"continue": "prefill", "impersonate": "role"}  # by the buttons of those actions


def draw_notice(services: Services) -> str:
    status = services.manager.status
    if status.state in ("ready", "idle"):
        loaded = services.manager.own
        return _draw_limits(loaded) if loaded else ""
    starter = next((each for each in services.downloads.all() if each.address == STARTER), None)
    has_models = status.state != "empty" or bool(services.library.paths())
    return str(macros("chat").notice(status, starter, has_models))


def _draw_limits(loaded: Loaded) -> str:
    lacks, served = loaded.backend.capabilities.lacks, loaded.model.facts.served
    reasons = {
        action: f"The server of {loaded.model.name} cannot {FIELDS_FOR_PEOPLE[field]}."
        for action, field in NEEDED_FIELDS.items()
        if field in lacks
    }
    limits = served, reasons, loaded.changes
    return str(macros("chat").limits(*limits)) if any(limits) else ""


def get_starter(services: Services) -> None:
    services.downloads.start(STARTER, then=services.load_path)
