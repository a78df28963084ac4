"""The steps that `run` and the server share on the way to a loaded model."""

from loaders.protocol import LoadOptions
from modules.library.inspection import Model
from modules.progress import TerminalProgress
from modules.services import Services
from modules.serving.launcher import Loaded


def prepare(
    services: Services, wanted: str, options: LoadOptions, progress: TerminalProgress
) -> Model:
    """Finds the model first, so that a wrong one fails before minutes of installing."""
    model = services.find_model(wanted, progress)
    services.launcher.rank(model, options, as_if_installed=True)
    services.launcher.environments.install_all(progress, progress.say)
    return model


def describe(loaded: Loaded) -> str:
    capabilities = loaded.backend.capabilities
    lines = [
        f"Loaded {loaded.model.name} with {loaded.plan.loader.id} on the {capabilities.device}, "
        f"with a context of {capabilities.context} tokens.",
        *(f"  {reason}" for reason in loaded.plan.reasons),
        *(f"  Not {loader}: {reason}" for loader, reason in loaded.passed_over.items()),
    ]
    return "\n".join(lines)
