"""From a making back to the load options that give its plan."""

from collections.abc import Sequence
from typing import Any

from loaders.errors import LoadstoneError
from loaders.registry import LoaderSpec
from modules.planning.options import COMMON, find_loader, load_settings, parse_options
from modules.receipts.receipt import Making


def options_for(making: Making, specs: Sequence[LoaderSpec]) -> dict[str, Any]:
    """Each other setting is None, so that nothing saved for the model applies.

    A making may be a stranger's, so whatever names a place is left to the caller: `lora`,
    `environment`, and the settings that open ports. `differences` tells whether the plan came out.
    """
    try:
        spec, plan = find_loader(specs, str(making["loader"]["id"])), dict(making["plan"])
        plan["gpu_layers"] = sum(plan.get("gpu_layers") or ())
    except (LookupError, TypeError, ValueError):
        raise LoadstoneError("The recorded plan is damaged.", "invalid_request") from None
    # A plan also holds what its loader worked out for itself, which is no setting.
    wanted = {*COMMON, *spec.settings} - {"lora", "environment"}
    values = {name: value for name, value in plan.items() if name in wanted}
    if spec.at_address:
        values = {"ctx_size": plan.get("ctx_size")}
    unset = dict.fromkeys(load_settings(specs, command_line=True))
    return unset | parse_options(values | {"loader": spec.id}, specs)
