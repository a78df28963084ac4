import math
from collections import Counter

import numpy as np
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.runtime.sampling.nucleus import nucleus_floor
from loaders.runtime.sampling.sampler import Sampler
from loaders.sampling import ORDER, Sampling, check_sampling, sampler_order
from loaders.settings import declared
from tests.support.sampling import odds_of, row, worded_engine
from tests.support.scripted import Bench, says

seeds = st.integers(0, 10_000)


def noise(seed, size=500, scale=3):
    return np.random.default_rng(seed).normal(scale=scale, size=size).astype(np.float32)


def softmax(logits):
    weights = np.exp(logits.astype(float) - logits.max())
    return weights / weights.sum()


def pick(logits, tokens=(), **settings):
    return Sampler(Sampling(**settings), len(logits)).pick(logits, tokens)


def survivors(logits, *arguments, **settings):
    return np.flatnonzero(odds_of(logits, *arguments, **settings)).tolist()


def odds_by(steps, logits, history):
    steps = hf.LogitsProcessorList(steps)
    return steps(torch.tensor([history]), torch.tensor(logits)[None]).softmax(-1)[0].numpy()


# In the order that they run: the values to try, and Transformers' processor.
THEIRS = {
    "banned_tokens": ([(0, 7, 499)], hf.SuppressTokensLogitsProcessor),
    "logit_bias": (
        [{"3": 9.0, "40": -4.0}],
        lambda biases: hf.SequenceBiasLogitsProcessor({(int(k),): v for k, v in biases.items()}),
    ),
    "repetition_penalty": ([0.7, 1.3], hf.RepetitionPenaltyLogitsProcessor),
    "temperature": ([0.3, 2.5], hf.TemperatureLogitsWarper),
    "top_k": ([1, 5, 40, 10_000], hf.TopKLogitsWarper),
    "top_p": ([0.0, 0.3, 0.9, 0.99], hf.TopPLogitsWarper),
    "typical_p": ([0.2, 0.9], hf.TypicalLogitsWarper),
    "epsilon_cutoff": ([3, 500, 9000], lambda value: hf.EpsilonLogitsWarper(value / 10_000)),
    "eta_cutoff": ([3, 500, 9000], lambda value: hf.EtaLogitsWarper(value / 10_000)),
    "min_p": ([0.05, 0.5, 1.0], hf.MinPLogitsWarper),
}


def assert_as_transformers(settings, seed, size=500):
    logits, history = noise(seed, size), np.random.default_rng(seed).integers(500, size=80).tolist()
    steps = [make(settings[name]) for name, (_, make) in THEIRS.items() if name in settings]
    expected, odds = odds_by(steps, logits, history), odds_of(logits, history, **settings)
    np.testing.assert_allclose(odds, expected, atol=2e-5)
    assert np.count_nonzero(odds > 1e-30) == pytest.approx(np.count_nonzero(expected > 1e-30), 1e-3)


@pytest.mark.parametrize("size", [500, 50_000])
@pytest.mark.parametrize("name", THEIRS)
def test_each_sampler_gives_the_odds_of_transformers(name, size):
    for value in THEIRS[name][0]:
        for seed in range(3):
            assert_as_transformers({name: value}, seed, size)


@given(
    st.fixed_dictionaries({}, optional={k: st.sampled_from(v[0]) for k, v in THEIRS.items()}), seeds
)
def test_together_they_give_the_odds_of_transformers(settings, seed):
    assert_as_transformers(settings, seed)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.integers(1, 5))
def test_no_repeat_ngram_bans_what_transformers_does(history, size):
    expected = odds_by([hf.NoRepeatNGramLogitsProcessor(size)], noise(0, 5), history)
    odds = odds_of(noise(0, 5), history, no_repeat_ngram_size=size)
    np.testing.assert_allclose(odds, expected, atol=1e-6)


@given(
    seeds,
    st.sampled_from([0, 0.1, 0.5, 0.95, 0.999]),
    st.sampled_from([0.01, 1, 2, 5]),
    st.booleans(),
)
def test_the_nucleus_is_found_as_by_sorting_everything(seed, mass, scale, has_ties):
    scores = noise(seed, 30_000, scale).round(1 if has_ties else 9)
    if seed % 3 == 0:
        scores[::61] -= 3  # the sample misleads
    weights = softmax(scores).astype(np.float32)
    floor = nucleus_floor(scores, weights, mass)
    assert weights[scores > floor].sum() - 2e-6 <= mass <= weights[scores >= floor].sum() + 2e-6


@given(seeds, st.floats(0.01, 1))
def test_top_a_drops_what_is_below_the_square_of_the_best(seed, share):
    odds = softmax(logits := noise(seed, 50))
    expected = np.flatnonzero(odds >= share * odds.max() ** 2)
    assert survivors(logits, top_a=share) == expected.tolist()


@given(seeds, st.floats(0.1, 4), st.floats(0.5, 10))
def test_top_n_sigma_keeps_the_same_tokens_at_any_temperature(seed, count, temperature):
    logits = noise(seed, 50)
    expected = 1 + np.flatnonzero(logits[1:] >= logits[1:].max() - count * logits[1:].std(ddof=1))
    settings = {"top_n_sigma": count, "temperature": temperature, "banned_tokens": (0,)}
    assert survivors(logits, **settings) == expected.tolist()


@given(seeds, st.floats(0, 0.99))
def test_tail_free_cuts_where_the_curve_has_straightened(seed, mass):
    odds = softmax(logits := noise(seed))
    bends = np.abs(np.diff(np.sort(odds)[::-1], 2))
    count = 1 + np.count_nonzero(np.cumsum(bends / bends.sum()) <= mass)
    assert survivors(logits, tfs=mass) == sorted(np.argsort(-odds)[:count])


@given(seeds, st.floats(0.1, 1), st.floats(1, 3), st.floats(0.2, 3))
def test_the_dynamic_temperature_follows_the_entropy_and_replaces_the_fixed(seed, low, high, power):
    odds = softmax(logits := noise(seed, 50))
    temperature = low + (high - low) * (-(odds * np.log(odds)).sum() / math.log(50)) ** power
    dynatemp = {"dynatemp_low": low, "dynatemp_high": high, "dynatemp_exponent": power}
    actual = odds_of(logits, temperature=9, dynamic_temperature=True, **dynatemp)
    np.testing.assert_allclose(actual, softmax(logits / temperature), atol=1e-5)


@pytest.mark.parametrize(("curve", "gaps"), [(1, (0.125, 2)), (2, (0.09375, 3)), (3, (0.0625, 4))])
def test_smoothing_draws_near_tokens_nearer_and_pushes_far_ones_off(curve, gaps):
    odds = odds_of(row(5, 4.5, 3, -np.inf), smoothing_factor=0.5, smoothing_curve=curve)
    np.testing.assert_allclose(odds, softmax(-row(0, *gaps, np.inf)), atol=1e-6)


@pytest.mark.parametrize("mode", [1, 2])
@pytest.mark.parametrize("target", [2, 5])
def test_mirostat_holds_the_surprise_at_its_target(mode, target):
    logits = -1.05 * np.log(np.arange(1, 2001, dtype=np.float32))
    sampler = Sampler(Sampling(mirostat_mode=mode, mirostat_tau=target), len(logits))
    shares = np.bincount([sampler.pick(logits, []) for _ in range(1500)]) / 1500
    assert -sum(share * math.log2(share) for share in shares if share) == pytest.approx(
        target, abs=0.3
    )


def test_presence_and_frequency_count_only_the_reply():
    odds = odds_of(row(0, 0, 0, 0), [0, 1, 2, 2, 2], 1, presence_penalty=1, frequency_penalty=0.5)
    np.testing.assert_allclose(odds, softmax(row(0, -1.5, -2.5, 0)))


def test_penalties_reach_back_only_so_far():
    odds = odds_of(row(4, 4, -4), [0, 1, 2], repetition_penalty=2, repetition_penalty_range=2)
    np.testing.assert_allclose(odds, softmax(row(4, 2, -8)))


def test_a_penalty_after_a_cut_off_finds_its_tokens():
    logits, order = np.arange(20, dtype=np.float32), ("top_k", "repetition_penalty")
    odds = odds_of(logits, [0, 18], top_k=2, repetition_penalty=2, sampler_priority=order)
    np.testing.assert_allclose(odds[-2:], softmax(row(9, 19)))


def test_draws_follow_the_odds():
    logits = np.full(2000, -np.inf, np.float32)
    logits[[3, 700, 701, 1999]] = np.log(odds := [0.1, 0.4, 0.3, 0.2])
    sampler = Sampler(Sampling(), 2000)
    counts = Counter(sampler.pick(logits, []) for _ in range(4000))
    assert [counts[token] / 4000 for token in sorted(counts)] == pytest.approx(odds, abs=0.03)


@pytest.mark.parametrize("top_p", [0, 0.2, 0.45, 0.65, 0.95])
def test_a_last_top_p_draws_with_the_odds_of_its_cut(top_p):
    logits = np.log(row(0.15, 0.3, 0.04, 0.2, 0.15, 0.1, 0.06))
    sampler, odds = Sampler(Sampling(top_p=top_p), 7), odds_of(logits, top_p=top_p)
    counts = np.bincount([sampler.pick(logits, []) for _ in range(3000)], minlength=7)
    assert (counts > 0).tolist() == (odds > 0).tolist()
    assert counts / 3000 == pytest.approx(odds, abs=0.03)


def test_a_seed_gives_the_same_draws_in_every_release():
    sampler = Sampler(Sampling(), 100, seed=1)
    assert [sampler.pick(np.zeros(100, np.float32), []) for _ in range(5)] == [22, 23, 74, 35, 40]


@pytest.mark.parametrize("settings", [Sampling(), Sampling(top_p=0.9), Sampling(top_k=200)])
def test_another_loaders_rounding_seldom_changes_a_seeds_draw(settings):
    def pick(seed, rounding):
        logits = noise(seed, 20_000) + noise(seed + 1000, 20_000, rounding)
        return Sampler(settings, 20_000, seed=seed).pick(logits, [])

    assert sum(pick(seed, 0) != pick(seed, 0.01) for seed in range(200)) <= 8


def test_the_seed_that_was_drawn_repeats_the_reply():
    first = Bench(worded_engine()).ask(temperature=1, max_tokens=9)
    again = Bench(worded_engine()).ask(temperature=1, max_tokens=9, seed=first.end.seed)
    assert first.text == again.text


@pytest.mark.parametrize(
    "settings", [{"top_k": 2}, {"top_p": 0.5}, {"tfs": 0.6}, {"typical_p": 0.7}]
)
def test_tokens_that_tie_stay_together(settings):
    assert survivors(row(1, 1, 2, -9, 1, 1), **settings) == [0, 1, 2, 4, 5]


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 1e-30}, {"top_p": 0}])
def test_the_extremes_are_greedy(settings):
    assert pick(row(1, 3, 2.9, -np.inf), **settings) == 1


def test_temperature_0_is_greedy_after_penalties_and_bans_and_before_the_rest():
    varied = {"typical_p": 0.01, "mirostat_mode": 2, "temperature_last": True}
    rules = {"banned_tokens": (0,), "repetition_penalty": 9, "no_repeat_ngram_size": 2}
    logits = row(90, 9, 80, 3, *[2] * 50)
    assert pick(logits, [1, 2, 1], temperature=0, **varied, **rules) == 3


def test_the_order_changes_the_odds():
    logits, settings = row(0, -1, -3), {"temperature": 4, "min_p": 0.2}
    assert survivors(logits, **settings) == [0, 1, 2]
    assert survivors(logits, **settings, temperature_last=True) == [0, 1]
    assert survivors(logits, **settings, sampler_priority=("min_p", "temperature")) == [0, 1]


@given(st.lists(st.sampled_from([*ORDER, "mine"]), unique=True))
def test_an_order_is_followed_and_what_it_omits_stays_put(chosen):
    usual = sampler_order(Sampling(), ["mine"])
    order = sampler_order(Sampling(sampler_priority=tuple(chosen)), ["mine"])
    assert [name for name in order if name in chosen] == chosen
    assert all(order.index(name) == usual.index(name) for name in usual if name not in chosen)


def test_an_unknown_name_in_the_order_is_refused_with_the_known_ones():
    check_sampling(Sampling(sampler_priority=("mine", "adaptive_p")), ["mine"])
    with pytest.raises(LoadstoneError, match=r"has top_q\. The samplers are .*mine.*top_k"):
        check_sampling(Sampling(sampler_priority=("top_q",)), ["mine"])


@pytest.mark.parametrize("size", [4, 40])
def test_an_extensions_sampler_sees_its_place_and_cannot_bring_a_token_back(size):
    seen = []

    def flatten(_, logits):
        seen.append(np.isfinite(logits).sum())
        return np.zeros_like(logits)

    settings = {"named": {"mine": flatten}, "top_k": 2, "banned_tokens": (0,)}
    logits = -np.arange(size, dtype=np.float32)
    assert survivors(logits, **settings) == list(range(1, size))
    assert survivors(logits, **settings, sampler_priority=("top_k", "mine")) == [1, 2]
    assert seen == [size - 1, 2]


def test_an_extension_may_force_a_token_with_the_largest_number():
    named = {"mine": lambda *_: row(0, np.finfo("f4").max, np.finfo("f4").min)}
    assert survivors(row(9, 0, 0), named=named, temperature=0.1, smoothing_factor=1) == [1]


def test_when_the_cut_offs_leave_only_repeats_the_next_best_is_taken():
    assert pick(row(9, 8, 1, 2), [0, 1], top_k=2, no_repeat_ngram_size=1) == 3


@pytest.mark.parametrize("rule", [{"no_repeat_ngram_size": 1}, {"banned_tokens": (0, 1)}])
def test_a_rule_that_leaves_nothing_gives_way_and_says_so(rule):
    sampler = Sampler(Sampling(top_k=1, **rule), 2)
    assert sampler.pick(row(1, 2), [0, 1]) == 1
    assert "left no token" in sampler.warnings[0]


def extremes(setting):
    if setting.kind is bool:
        return st.booleans()
    high = setting.maximum or 10**30
    tiny = [1e-300, 0.5] if setting.kind is float and setting.minimum <= 0 else []
    return st.sampled_from([setting.minimum, high, setting.default, *tiny])


NUMBERS = {k: v for k, v in declared(Sampling).items() if v.kind in (bool, int, float)}


@pytest.mark.filterwarnings("error")
@given(
    st.fixed_dictionaries({}, optional={name: extremes(each) for name, each in NUMBERS.items()}),
    st.permutations(ORDER),
    st.lists(st.sampled_from([0, 1, -1, 80, -1e9, -3e38, -np.inf]), max_size=8),
)
def test_any_settings_in_any_order_give_a_possible_token(settings, order, others):
    logits, tokens = row(0, *others), [0]
    sampler = Sampler(Sampling(**settings, sampler_priority=tuple(order)), len(logits))
    for _ in range(4):
        tokens.append(sampler.pick(logits, tokens))
    assert np.isfinite(logits[tokens]).all()
    assert logits.tolist() == row(0, *others).tolist()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_broken_logits_are_an_error_not_garbage(bad):
    with pytest.raises(LoadstoneError, match="not a number"):
        pick(row(1, bad, 2), temperature=0)


@pytest.mark.parametrize("values", [{"banned_tokens": (260,)}, {"logit_bias": {str(10**30): 1}}])
def test_a_token_outside_the_vocabulary_is_refused_before_the_reply_begins(values):
    (failure,) = says(**values).events
    assert failure.code == "invalid_request"
    assert failure.message.startswith(next(iter(values))), failure
    assert "end at 259" in failure.message


def test_ban_eos_covers_the_templates_end_of_turn_too():
    script = ("a", "<|im_end|>", "</s>", "b")
    assert says(*script).text == "a"
    reply = says(*script, ban_eos_token=True, max_tokens=4)
    assert (reply.text[-1], reply.end.finish_reason) == ("b", "length")


@pytest.mark.parametrize("width", [200, 300])
def test_a_row_may_be_narrower_or_wider_than_the_vocabulary(width):
    engine = worded_engine()
    logits = np.zeros((1, width), np.float32)
    logits[0, ord("a")], logits[0, 260:] = 50, np.nan
    engine._logits = lambda _: logits
    assert Bench(engine).ask(temperature=1, ban_eos_token=True, max_tokens=3).text == "aaa"
