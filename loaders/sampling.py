"""The settings that say how a reply is drawn. Standard library only."""

from dataclasses import dataclass, field
from typing import Any

from loaders.settings import Setting


@dataclass(frozen=True)
class Sampling:
    """How a reply is drawn. The defaults are neutral: they leave the model's odds as they are."""

    temperature: float = Setting(
        float, "Higher is more varied. 0 always takes the likeliest token.", 0, 100
    ).field(1.0)
    top_k: int = Setting(
        int, "Keep only this many of the likeliest tokens. 0 or -1 keeps all.", -1
    ).field(0)
    top_p: float = Setting(
        float, "Keep the likeliest tokens that add up to this probability.", 0, 1
    ).field(1.0)
    min_p: float = Setting(
        float, "Drop tokens less likely than this share of the likeliest.", 0, 1
    ).field(0.0)
    repetition_penalty: float = Setting(
        float, "Above 1, discourages tokens of the recent text.", 0.01, 100, ("repeat_penalty",)
    ).field(1.0)
    repetition_penalty_range: int = Setting(
        int, "How many recent tokens the penalties look at. 0 is all.", 0
    ).field(1024)
    presence_penalty: float = Setting(
        float, "Subtracted once from each token that the reply has used.", -100, 100
    ).field(0.0)
    frequency_penalty: float = Setting(
        float, "Subtracted from a token each time that the reply has used it.", -100, 100
    ).field(0.0)
    seed: int | None = Setting(
        int, "Fixes the random choices. Unset or -1 draws a new seed.", -1, 2**64 - 1
    ).field(None)
    max_tokens: int | None = Setting(
        int,
        "The longest reply. Unset, it may fill the context.",
        1,
        aliases=("max_new_tokens", "max_completion_tokens"),
    ).field(None)
    stop: tuple[str, ...] = Setting(tuple, "End the reply before this text.").field(())
    # The settings of extensions' samplers, by name. Only those that were set.
    extra: dict[str, Any] = field(default_factory=dict)
