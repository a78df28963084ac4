import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Generate
from loaders.runtime.extensions import RequestHooks
from tests.support.sampling import bundled, row, worded_engine
from tests.support.scripted import Bench

PIECES = (b"a", b"b", b"c", b".\n", b"\n", b"<end>")


class Tokenizer:
    pieces = PIECES


def samplers(seed=0, **settings):
    request = Generate((), extensions=(bundled("dry_xtc", **settings),))
    hooks = RequestHooks(request, Tokenizer(), lambda fault: pytest.fail(str(fault)))
    hooks.start([], seed, frozenset({5}))
    return hooks.samplers


def penalties(dry, tokens):
    return -dry(tokens, np.zeros(len(PIECES), np.float32))


def plain_dry(tokens, free, reach):
    """From the definition: for each token, the longest repeat that it would prolong."""
    tokens, result = tokens[-reach:], np.zeros(len(PIECES))
    for length in range(max(free, 1), min(len(tokens), 51)):
        ending = tokens[-length:]
        for start in range(len(tokens) - length):
            following = tokens[start + length]
            if tokens[start : start + length] == ending and max(*ending, following) < 3:
                result[following] = 0.8 * 1.75 ** (length - free)
    return result


@given(
    st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, 3]), min_size=1, max_size=20),
    st.integers(1, 5),
    st.integers(0, 4),
    st.sampled_from([0, 1, 7, 30]),
)
def test_dry_follows_its_definition_as_the_reply_grows(part, repeats, free, reach):
    dry = samplers(dry_multiplier=0.8, dry_allowed_length=free, dry_range=reach)["dry"]
    tokens = part * repeats
    for end in range(max(1, len(tokens) - 6), len(tokens) + 1):
        expected = plain_dry(tokens[:end], free, reach)
        np.testing.assert_allclose(penalties(dry, tokens[:end]), expected, rtol=1e-6)


def test_a_breaker_may_span_tokens():
    tokens = [0, 1, 2, 2, 0, 0, 1, 2, 2]  # abcca abcc
    whole, broken = (
        penalties(samplers(dry_multiplier=1, dry_base=2, dry_sequence_breakers=each)["dry"], tokens)
        for each in ((), ("ab",))
    )
    assert (whole[0], broken[0]) == (4, 1)


@pytest.mark.filterwarnings("error")
def test_dry_stays_finite_on_an_endless_run():
    dry = samplers(dry_multiplier=100, dry_base=100, dry_allowed_length=0)["dry"]
    assert penalties(dry, [0] * 200_000).tolist() == [np.float32(1e30), 0, 0, 0, 0, 0]


def test_dry_breaks_a_loop_even_at_temperature_0():
    engine = worded_engine()
    logits = np.zeros((1, 260), np.float32)
    logits[0, [ord("a"), ord("b")]] = 9, 7
    engine._logits = lambda _: logits
    both = bundled("dry_xtc", dry_multiplier=1, xtc_probability=1, xtc_threshold=0.05)
    assert Bench(engine).ask(max_tokens=6, extensions=(both,)).text == "aaaaab"


@pytest.mark.parametrize(
    ("odds", "removed"),
    [
        ((0.3, 0.5, 0.15, 0.05, 0, 0), [0, 1]),
        ((0.9, 0.05, 0.05, 0, 0, 0), []),
        ((0.3, 0.3, 0.3, 0.05, 0.05, 0), [0, 1]),
        ((0.3, 0.2, 0, 0, 0.5, 0), []),  # a newline
        ((0.3, 0.2, 0, 0, 0, 0.5), []),  # the end
        ((0.5, 0.3, 0, 0, 0, 0.2), [0, 1]),
    ],
)
def test_xtc_keeps_the_least_of_the_likely(odds, removed):
    result = samplers(xtc_probability=1)["xtc"]([], np.log(row(*odds) + 1e-9))
    assert np.flatnonzero(np.isinf(result)).tolist() == removed


def test_xtc_acts_as_often_as_asked_and_as_the_seed_says():
    def acts(seed):
        xtc = samplers(seed, xtc_probability=0.3)["xtc"]
        return [np.isinf(xtc([], row(9, 9, 0, 0, 0, 0))).any() for _ in range(1000)]

    assert acts(1) == acts(1) != acts(2)
    assert sum(acts(1)) == pytest.approx(300, abs=45)


@pytest.mark.parametrize(
    "settings",
    [{}, {"dry_multiplier": 1, "dry_base": 0}, {"xtc_probability": 1, "xtc_threshold": 1}],
)
def test_neutral_settings_add_nothing_to_the_chain(settings):
    assert samplers(**settings) == {}
