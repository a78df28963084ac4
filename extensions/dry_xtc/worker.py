"""DRY and XTC, two samplers by p-e-w. One whose settings are neutral is not offered at all."""

from loaders.hooks import Processor, Request, Settings, Tokenizer, hook

from .dry import Dry
from .xtc import make_xtc


@hook
def samplers(
    request: Request, tokenizer: Tokenizer, settings: Settings
) -> dict[str, Processor] | None:
    active: dict[str, Processor] = {}
    if settings["dry_multiplier"] and settings["dry_base"] >= 1:
        active["dry"] = Dry(tokenizer, settings)
    if settings["xtc_probability"] and settings["xtc_threshold"] <= 0.5:  # or two cannot reach it
        active["xtc"] = make_xtc(request, tokenizer, settings)
    return active or None
