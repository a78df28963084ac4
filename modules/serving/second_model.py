"""Gets a model to answer besides the user's own: at the same time if both fit, or else in turn."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from modules.library.inspection import Model
from modules.serving.loaded import Loaded
from modules.serving.manager import ModelManager


@contextmanager
def second_model(
    manager: ModelManager, model: Model, is_abandoned: Callable[[], bool]
) -> Iterator[Loaded]:
    """As `ModelManager.using`, but a user is waiting to ask their own model the next question."""
    manager.keep_own()
    before = manager.status_of(model.path)
    cause = before.problem.partition(" Its log")[0]
    crashes = [f"{cause} It was loaded again."] if before.state == "crashed" else []
    try:
        with manager.using(model, is_abandoned, stops_load=True) as loaded:
            yield replace(loaded, warnings=(*loaded.warnings, *crashes)) if crashes else loaded
    finally:
        if manager.status.state == "idle":
            threading.Thread(target=_bring_back, args=(manager,), daemon=True).start()


def _bring_back(manager: ModelManager) -> None:
    with suppress(Exception), manager.using():  # a failure is in the status
        pass
