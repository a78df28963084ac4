from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.runtime.sampling import Sampler, apply_penalties, candidates
from loaders.sampling import Sampling


def row(*values):
    return np.array(values, dtype=np.float32)


@given(
    seed=st.integers(0, 1000),
    temperature=st.sampled_from([0.3, 1.0, 2.5]),
    top_k=st.sampled_from([1, 5, 40, 10_000]),
    top_p=st.sampled_from([0.0, 0.3, 0.9, 0.99, 1.0]),
    min_p=st.sampled_from([0.0, 0.05, 0.5]),
    penalty=st.sampled_from([1.0, 1.3]),
)
def test_the_odds_are_those_of_transformers(seed, temperature, top_k, top_p, min_p, penalty):
    random = np.random.default_rng(seed)
    logits = random.normal(scale=3, size=500).astype(np.float32)
    history = random.integers(500, size=80).tolist()
    steps = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(penalty),
            transformers.TemperatureLogitsWarper(temperature),
            transformers.TopKLogitsWarper(top_k),
            transformers.TopPLogitsWarper(top_p),
            transformers.MinPLogitsWarper(min_p),
        ]
    )
    expected = steps(torch.tensor([history]), torch.tensor(logits)[None]).softmax(-1)[0].numpy()

    settings = Sampling(temperature, top_k, top_p, min_p, penalty)
    apply_penalties(logits, history, 40, settings)
    ids, weights = candidates(logits, settings)
    odds = np.zeros(500)
    odds[ids] = weights / weights.sum()
    np.testing.assert_allclose(odds, expected, atol=1e-5)


def test_draws_follow_the_odds():
    sampler = Sampler(Sampling(seed=1), 0)
    counts = Counter(sampler.pick(np.log(row(0.1, 0.6, 0.3)), []) for _ in range(4000))
    assert [counts[token] / 4000 for token in range(3)] == pytest.approx([0.1, 0.6, 0.3], abs=0.03)


def test_a_seed_gives_the_same_draws_in_every_release():
    sampler = Sampler(Sampling(seed=1), 0)
    assert [sampler.pick(np.zeros(100, np.float32), []) for _ in range(5)] == [51, 95, 14, 94, 31]


def test_the_seed_that_was_drawn_repeats_the_reply():
    first = Sampler(Sampling(), 0)
    again = Sampler(Sampling(seed=first.seed), 0)
    flat = np.zeros(1000, np.float32)
    assert [first.pick(flat, []) for _ in range(9)] == [again.pick(flat, []) for _ in range(9)]


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 1e-30}, {"top_p": 0}])
def test_the_extremes_are_greedy(settings):
    assert Sampler(Sampling(**settings), 0).pick(row(1, 3, 2.9, -np.inf), []) == 1


def test_presence_and_frequency_count_only_the_reply():
    logits = row(0, 0, 0, 0)
    apply_penalties(logits, [0, 1, 2, 2, 2], 1, Sampling(presence_penalty=1, frequency_penalty=0.5))
    assert logits.tolist() == [0, -1.5, -2.5, 0]


def test_penalties_reach_back_only_so_far():
    logits = row(4, 4, -4)
    apply_penalties(
        logits, [0, 1, 2], 0, Sampling(repetition_penalty=2, repetition_penalty_range=2)
    )
    assert logits.tolist() == [4, 2, -8]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_broken_logits_are_an_error_not_garbage(bad):
    with pytest.raises(LoadstoneError, match="not a number"):
        Sampler(Sampling(temperature=0), 0).pick(row(1, bad, 2), [])
