"""Finds out in about a second whether a loaded model computes anything sensible.

It reads a sentence twice. Any working model predicts the second reading, even one that knows
little English, and a broken kernel does no better than chance.
"""

import math

import numpy as np

from loaders.protocol import CHECK_SENTENCE
from loaders.runtime.engine import Engine, Logits, Run

TEXT = CHECK_SENTENCE * 2
SCORED_TOKENS = 8
SINGLE_STEPS = 4  # writing uses other kernels than reading a prompt
# Surprise is 0 for a perfect guess and 1 for chance. Small real models score below 0.3.
RANDOM_SURPRISE = 0.75
LARGEST_GAP = 0.2  # between writing and reading the same tokens; rounding gives about 0.01


def check_engine(engine: Engine) -> str:
    """Returns sound, random or broken. Runs before any reply, and leaves the cache empty."""
    vocabulary = engine.info.vocabulary
    bos = vocabulary.control_tokens.get(vocabulary.bos_token) if vocabulary.adds_bos else None
    tokens = ([] if bos is None else [bos]) + engine.encode(TEXT.strip())
    tokens = tokens[: min(engine.info.context, engine.info.batch_limit)]
    read, answers = tokens[:-1], tokens[-SCORED_TOKENS:]
    try:
        (together,) = engine.forward([Run(0, read, SCORED_TOKENS)])
        start = len(read) - SINGLE_STEPS
        if (kept := engine.rewind(0, start)) < start:
            engine.forward([Run(0, read[kept:start], 0)])
        singly = np.concatenate([engine.forward([Run(0, [token], 1)])[0] for token in read[start:]])
    finally:
        engine.rewind(0, 0)
    reading, writing = _surprise(together, answers), _surprise(singly, answers[-SINGLE_STEPS:])
    if math.isinf(reading) or math.isinf(writing):
        return "broken"
    gap = writing - _surprise(together[-SINGLE_STEPS:], answers[-SINGLE_STEPS:])
    return "random" if reading > RANDOM_SURPRISE or gap > LARGEST_GAP else "sound"


def _surprise(rows: Logits, following: list[int]) -> float:
    best = rows.max(axis=1, keepdims=True)
    if not np.isfinite(best).all():  # some models rule tokens out with -inf, which is sound
        return math.inf
    losses = np.log(np.exp(rows - best).sum(axis=1)) - (rows - best)[range(len(rows)), following]
    return min(float(losses.mean()) / math.log(rows.shape[1]), 100.0)
