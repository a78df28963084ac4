"""The steps that `run` and the server share on the way to a loaded model."""

from modules.library.inspection import Model
from modules.planning.options import Options
from modules.planning.probe import probe_hardware
from modules.progress import TerminalProgress
from modules.services import Services
from modules.serving.launcher import Loaded


def prepare(services: Services, wanted: str, options: Options, progress: TerminalProgress) -> Model:
    """A model that cannot be loaded fails here, before anything slow has begun."""
    model = services.find_model(wanted, progress)
    services.advisor.advise(model, options, probe_hardware()).loadable()
    return model


def describe(loaded: Loaded) -> str:
    lines = [
        f"Loaded {loaded.model.name} with {loaded.plan.summary}.",
        *(f"  {reason}" for reason in (*loaded.notes, *loaded.plan.reasons)),
        *(f"  Not {plan}: {reason}" for plan, reason in loaded.passed_over.items()),
        *(f"Warning: {warning}" for warning in loaded.warnings),
    ]
    return "\n".join(lines)
