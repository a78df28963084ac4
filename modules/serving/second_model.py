"""Gets a model to answer besides the user's own: at the same time if both fit, or else in turn."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from modules.library.inspection import Model
from modules.serving import room
from modules.serving.guests import Guest
from modules.serving.launcher import Loaded
from modules.serving.manager import ModelManager, wait_while


@contextmanager
def second_model(
    manager: ModelManager, model: Model, is_abandoned: Callable[[], bool]
) -> Iterator[Loaded]:
    """As `ModelManager.using`, but the user's own model remains the one that questions go to."""
    with ExitStack() as stack:
        yield _enter(stack, manager, model, is_abandoned)


def _enter(
    stack: ExitStack, manager: ModelManager, model: Model, is_abandoned: Callable[[], bool]
) -> Loaded:
    guests = manager.guests
    while True:
        with manager.turn(is_abandoned):
            if manager.own and manager.own.model.path == model.path:
                return stack.enter_context(manager.serving(None, is_abandoned))
            if guest := guests.join(model):
                break
            if not guests.busy:
                if guest := _admitted(manager, model):
                    break
                return stack.enter_context(manager.visiting(model, is_abandoned))
        wait_while(lambda: guests.busy, is_abandoned)  # there is one guest at a time
    return stack.enter_context(guests.using(guest, is_abandoned))


def _admitted(manager: ModelManager, model: Model) -> Guest | None:
    """None if it would not fit, or would give up much. One that can never load raises."""
    launcher, options, host = manager.launcher, manager.usual_options(model), manager.status.loaded
    alone = launcher.advisor.advise(model, options, manager.hardware_for_next_load()).loadable()[0]
    manager.guests.dismiss()
    left = room.beside(launcher.probe(), [host] if host else [])
    plans = launcher.advisor.advise(model, options, left).ranking.plans
    if host and not (plans and room.is_nearly_as_good(plans[0], alone)):
        return None
    return manager.guests.admit(model, options, left, alone.threads)
