"""Supplies q8 and q4 to the loaders that have none of their own."""

from loaders.hooks import Codec, hook


@hook
def cache_codec(cache_type: str) -> Codec:
    # Not at the top: every loader imports this file, and some have no torch.
    from .codec import BlockCodec

    return BlockCodec(bits=8 if cache_type == "q8" else 4)
