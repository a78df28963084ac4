"""Lets a plan take an 8-bit cache: the loader's own, or the one in codec.py."""

from collections.abc import Sequence

from modules.extensions.hooks import Settings, hook


@hook
def choose_cache_types(offered: Sequence[str], settings: Settings) -> list[str]:
    eight_bit = [name for name in ("q8", "fp8") if name in offered][:1]
    return eight_bit if settings["use"] == "always" else ["f16", *eight_bit]
