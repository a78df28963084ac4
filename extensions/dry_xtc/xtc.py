"""Exclude Top Choices: now and then, of the likely tokens only the least likely is kept."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from loaders.hooks import Logits, Processor, Request, Settings, Tokenizer


def make_xtc(request: Request, tokenizer: Tokenizer, settings: Settings) -> Processor:
    # Were these removed, paragraphs and replies would run on.
    protected = request.end_ids | _newlines(tokenizer)

    def process(token_ids: Sequence[int], logits: Logits) -> Logits:
        if request.random.random() >= settings["xtc_probability"]:
            return logits
        best, threshold = logits.max(), max(settings["xtc_threshold"], 1e-30)
        # With one token near the best there is no choice, and with very many none is likely.
        if not 1 < np.count_nonzero(logits >= best + math.log(threshold / 2)) < 4 / threshold**2:
            return logits
        weights = np.exp(logits - best)
        likely = np.flatnonzero(weights >= threshold * weights.sum())
        removed = likely[np.argsort(-logits[likely], kind="stable")][:-1]
        if protected.isdisjoint(removed.tolist()):
            logits[removed] = -np.inf
        return logits

    return process


@functools.lru_cache(maxsize=1)
def _newlines(tokenizer: Tokenizer) -> frozenset[int]:
    pieces = enumerate(tokenizer.pieces)
    return frozenset(token for token, piece in pieces if piece and not piece.strip(b"\n"))
