"""Notes each token's probability, as the model gave it before any sampler."""

from typing import Any

import numpy as np

from loaders.hooks import Logits, Observer, Settings, Tokenizer, hook


@hook
def token_observer(tokenizer: Tokenizer, settings: Settings) -> Observer:
    count = settings["alternatives"]

    def observe(token: int, text: str, logits: Logits) -> Any:
        if not text:  # reasoning, half a character, or what may yet become a stop string
            return None
        odds = np.exp(logits - logits.max())
        odds /= odds.sum()
        likeliest = sorted(np.argpartition(odds, -count)[-count:], key=lambda id_: -odds[id_])
        top = [(tokenizer.decode([id_]), round(float(odds[id_]), 4)) for id_ in likeliest]
        return text, round(float(odds[token]), 4), top

    return observe
