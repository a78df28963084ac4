"""Finds out in about a second whether a loaded model computes anything sensible.

It reads a sentence twice. Any working model predicts the second reading, even one that knows
little English, and a broken kernel does no better than chance.
"""

import math

import numpy as np

from loaders.runtime.engine import Engine, Logits, Run

TEXT = "One day a little girl went to the shop to buy some bread and milk. " * 2
SINGLE_STEPS = 4  # writing uses other kernels than reading a prompt
# Surprise is 0 for a perfect guess and 1 for chance. Small real models score below 0.3.
RANDOM_SURPRISE = 0.75


def check_engine(engine: Engine) -> str:
    """Returns sound, random or broken. Runs before any reply, and leaves the cache empty."""
    vocabulary = engine.info.vocabulary
    bos = vocabulary.control_tokens.get(vocabulary.bos_token) if vocabulary.adds_bos else None
    tokens = ([] if bos is None else [bos]) + engine.encode(TEXT.strip())
    tokens = tokens[: engine.info.context]
    read, stepped = tokens[: -SINGLE_STEPS - 1], tokens[-SINGLE_STEPS - 1 : -1]
    try:
        (prompt_rows,) = engine.forward([Run(0, read, min(len(read), 2 * SINGLE_STEPS))])
        step_rows = np.concatenate([engine.forward([Run(0, [token], 1)])[0] for token in stepped])
    finally:
        engine.rewind(0, 0)
    surprise = max(
        _surprise(prompt_rows, tokens[:-SINGLE_STEPS][-len(prompt_rows) :]),
        _surprise(step_rows, tokens[-SINGLE_STEPS:]),
    )
    if math.isinf(surprise):
        return "broken"
    return "random" if surprise > RANDOM_SURPRISE else "sound"


def _surprise(rows: Logits, following: list[int]) -> float:
    best = rows.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():  # some models rule tokens out with -inf, which is sound
        return math.inf
    losses = np.log(np.exp(rows - best).sum(axis=1)) - (rows - best)[range(len(rows)), following]
    return min(float(losses.mean()) / math.log(rows.shape[1]), 100.0)
