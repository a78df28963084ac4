"""The arithmetic of a comparison."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from loaders.protocol import Odds
from modules.evaluation.compare.reading import Guess

LARGEST_EXPONENT = 700  # that a float takes


@dataclass(frozen=True)
class Agreement:
    """Over the places at which both sides had read the same tokens."""

    places: int
    top_token: float  # the share of them at which both found the same token likeliest
    kl_places: int = 0
    kl_mean: float | None = None  # KL(A, B) in nats
    kl_worst: float | None = None


@dataclass(frozen=True)
class Surprise:
    """How well one side predicts the text."""

    perplexity: float
    bits_per_byte: float  # which does not depend on the tokenizer


def agreement(first: Sequence[Guess], second: Sequence[Guess]) -> Agreement:
    same = sum(_is_same(a.best, b.best) for a, b in zip(first, second, strict=True))
    weighed = [each.divergence for each in second if each.divergence is not None]
    kl = (len(weighed), statistics.fmean(weighed), max(weighed)) if weighed else (0, None, None)
    return Agreement(len(first), same / len(first), *kl)


def surprise(guesses: Sequence[Guess]) -> Surprise:
    text = [each for each in guesses if each.is_text]
    nats = min(-math.fsum(each.logprob for each in text), LARGEST_EXPONENT * len(text))
    size = max(1, sum(each.size for each in text))
    return Surprise(math.exp(nats / len(text)), nats / math.log(2) / size)


def _is_same(one: Odds, other: Odds) -> bool:
    """A server may name a token by its text alone."""
    has_ids = min(one.token, other.token) >= 0
    return one.token == other.token if has_ids else one.spelling == other.spelling
