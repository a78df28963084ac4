"""What stands above the transcript until a model is ready."""

from modules.library.address import Address
from modules.services import Services
from modules.ui.panel import macros

STARTER = Address("HuggingFaceTB/SmolLM2-360M-Instruct")


def draw_notice(services: Services) -> str:
    status = services.manager.status
    if status.state in ("ready", "idle"):
        return ""
    starter = next((each for each in services.downloads.all() if each.address == STARTER), None)
    has_models = status.state != "empty" or bool(services.library.paths())
    return str(macros("chat").notice(status, starter, has_models))


def get_starter(services: Services) -> None:
    services.downloads.start(STARTER, then=services.load_path)
