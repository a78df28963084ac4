import random
import zlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import Delta, Odds
from loaders.runtime.speculation.draft import DraftModel
from loaders.runtime.speculation.lookup import LONG, Lookup
from loaders.runtime.speculation.speculator import Speculator
from tests.runtime.clocked import Clock, Clocked
from tests.support.scripted import Bench

LETTERS = range(ord("a"), ord("z") + 1)
SOURCE = tuple(random.Random(1).choices(LETTERS, k=1500))


class Copying(Clocked):
    """Given SOURCE, it writes that again, as surely as it is `faithful`.

    The rest of its logits depend on all of a slot's cache, so a wrong guess left there would show.
    """

    def __init__(self, clock=None, *, faithful=8.0, start=None, quirk=0, **info):
        super().__init__(clock, **info)
        self.faithful, self.start, self.quirk = faithful, start or len(SOURCE), quirk

    def _logits(self, run):
        logits, cache = np.full((run.rows, len(self.pieces)), -100, "f"), self.caches[run.slot]
        for length, row in enumerate(logits, len(cache) - run.rows + 1):
            luck = np.random.default_rng(zlib.crc32(bytes(cache[:length]), self.quirk))
            row[LETTERS] = luck.normal(size=26)
            row[SOURCE[(length - self.start) % len(SOURCE)]] += self.faithful
        return logits


def speculating(engine, draft=None):
    bench = Bench(engine)
    guesser = draft and DraftModel(draft, clock=engine.clock)
    bench.service.attach(engine, speculator=Speculator(draft=guesser))
    return bench


def ask(bench, prompt=SOURCE, **options):
    return bench.ask([], tokens=prompt, **options)


def told(reply):
    return [event for event in reply.events if isinstance(event, Delta | Odds)]


def gain(clock, make, draft=None, replies=1, **options):
    seconds = []
    for bench in (Bench(make()), speculating(make(), draft)):
        ask(bench, **options | {"max_tokens": 1})
        began = clock.now
        for seed in range(replies):
            ask(bench, seed=seed, temperature=1, **options)
        seconds.append(clock.now - began)
    return seconds[0] / seconds[1]


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


SAMPLERS = [
    {"temperature": 0},
    {"temperature": 1},
    {"temperature": 1.2, "top_p": 0.9, "repetition_penalty": 1.1},
    {"temperature": 1, "mirostat_mode": 2},
    {"temperature": 1, "stop": (bytes(SOURCE[45:48]).decode(),)},
    {"temperature": 1, "regex": "[a-y]{70}"},
    {"temperature": 1, "odds": 2},
]


@settings(max_examples=25)
@given(st.sampled_from(SAMPLERS), st.integers(0, 999), st.integers(1, 90), st.integers(250, 400))
def test_every_seed_gives_the_reply_that_it_gives_without_guesses(options, seed, length, context):
    plain, quick = (
        ask(kind(Copying(start=200, context=context)), SOURCE[:200], seed=seed, **options | limit)
        for kind in (Bench, speculating)
        for limit in [{"max_tokens": length}]
    )
    assert told(quick) == told(plain)
    assert (quick.end.tokens, quick.end.finish_reason) == (
        plain.end.tokens,
        plain.end.finish_reason,
    )


def test_a_guessed_token_comes_as_often_as_its_odds_say():
    """The guess is always the same letter, and the model gives it a quarter."""

    class Biased(Clocked):
        def _logits(self, run):
            logits = np.full((run.rows, len(self.pieces)), -100, "f")
            logits[:, 97:100] = np.log([0.25, 0.15, 0.6])
            return logits

    class Stubborn(Speculator):
        def guess(self, job, most):
            return [97] * min(3, job.limit - len(job.tokens) - 1)

    bench = Bench(engine := Biased())
    bench.service.attach(engine, speculator=Stubborn())
    reply = bench.ask(max_tokens=3000, temperature=1, seed=0)
    counts, expected = Counter(reply.text), {"a": 750, "b": 450, "c": 1800}
    chi_squared = sum((counts[letter] - n) ** 2 / n for letter, n in expected.items())
    assert chi_squared < 13.8  # one in a thousand
    assert reply.end.accepted_tokens > 600


def test_copying_takes_few_forwards_and_leaves_a_cache_for_the_next_turn(clock):
    bench = speculating(Copying(clock, fixed=0.0055, per_token=0.0045, faithful=20))
    reply = ask(bench, max_tokens=200)
    assert reply.end.tokens == SOURCE[:200]
    assert reply.end.accepted_tokens > 160
    assert sum(run.rows > 0 for (run,) in bench.engine.forwards) < 40
    assert ask(bench, (*SOURCE, *SOURCE[:201]), max_tokens=1).end.cached_tokens == 1699


@pytest.mark.parametrize("others", [{"can_rewind": False}, {"company": 1}])
def test_nothing_is_guessed_where_it_could_not_be_taken_back_or_would_hold_others_up(others):
    bench = speculating(Copying(faithful=20, can_rewind=others.get("can_rewind", True)))
    if "company" in others:
        bench.start([], tokens=SOURCE[:9], max_tokens=200)
    assert ask(bench, max_tokens=60).end.drafted_tokens == 0


@pytest.mark.parametrize(("per_token", "least"), [(0.003, 2.0), (0.0003, 5.0)])
def test_it_gains_as_much_as_checking_is_cheap(per_token, least, clock):
    def make():
        return Copying(clock, fixed=0.01 - per_token, per_token=per_token, faithful=9)

    assert gain(clock, make, replies=4, max_tokens=150) > least


@pytest.mark.parametrize("faithful", [0, 4, 5, 6, 20])
@pytest.mark.parametrize(("fixed", "per_token"), [(0.0055, 0.0045), (0.003, 0.007), (0, 0.01)])
def test_it_never_loses_much(faithful, fixed, per_token, clock):
    def make():
        return Copying(clock, fixed=fixed, per_token=per_token, faithful=faithful)

    assert gain(clock, make, replies=3, max_tokens=250) >= 0.97


def test_it_turns_itself_off_where_several_rows_cost_more_than_each_alone(clock):
    class Unpacking(Copying):
        def cost(self, runs):
            return 0.01 if len(runs[0].tokens) == 1 else 0.2

    bench = speculating(Unpacking(clock, faithful=20))
    assert ask(bench, max_tokens=300).end.drafted_tokens > 0
    assert ask(bench, max_tokens=300).end.drafted_tokens == 0


def test_a_noisy_clock_does_not_change_what_is_guessed(clock):
    class Noisy(Copying):
        def cost(self, runs):
            return super().cost(runs) * luck.uniform(0.85, 1.15)

    luck, shapes = random.Random(0), []
    for _ in range(4):
        bench = speculating(Noisy(clock, fixed=0.0055, per_token=0.0045, faithful=6))
        ask(bench, max_tokens=200, temperature=1, seed=3)
        shapes.append([run.rows for (run,) in bench.engine.forwards if run.rows])
    assert all(shape == shapes[0] for shape in shapes)
    assert len(set(shapes[0])) >= 2


@pytest.mark.parametrize(
    ("draft_cost", "agrees", "least"), [(0.05, True, 1.8), (0.05, False, 0.97), (0.9, True, 0.97)]
)
def test_a_draft_model_guesses_only_while_it_pays(draft_cost, agrees, least, clock):
    def make(cost=1.0, start=1000):  # from the middle of a text that is not in the prompt
        return Copying(clock, fixed=cost * 0.009, per_token=cost * 0.001, faithful=9, start=start)

    draft = make(draft_cost, 1000 if agrees else 900)
    assert gain(clock, make, draft, replies=3, max_tokens=300, prompt=(33,) * 40) >= least
    assert draft.forwards


@pytest.mark.parametrize(("agrees", "least"), [(True, 1.3), (False, 0.97)])
def test_a_draft_model_that_reads_slowly_still_gets_its_chance(agrees, least, clock):
    def make():
        return Copying(clock, fixed=0.030, per_token=0.008, faithful=9, start=1000)

    start = 1000 if agrees else 900
    draft = Copying(clock, fixed=0.006, per_token=0.002, faithful=9, start=start)
    assert gain(clock, make, draft, max_tokens=256, prompt=(33,) * 40) >= least


@pytest.mark.parametrize(("length", "most_lost"), [(8, 0), (20, 6.4), (60, 6.4)])
def test_a_reply_that_ends_early_loses_no_more_than_the_stake(length, most_lost, clock):
    def seconds(bench):
        began, ending = clock.now, bytes(SOURCE[540 + length - 4 : 540 + length]).decode()
        reply = ask(bench, (33,) * 40, temperature=0, stop=(ending,))
        assert reply.end.completion_tokens == length
        return clock.now - began

    def make():
        return Copying(clock, fixed=0.030, per_token=0.008, faithful=20, start=1000)

    draft = Copying(clock, fixed=0.006, per_token=0.002, faithful=9, start=900)
    lost = seconds(speculating(make(), draft)) - seconds(Bench(make()))
    assert lost / 0.038 <= most_lost + 1e-6


def test_a_draft_model_reads_a_long_chat_ahead_and_so_can_guess_in_it(clock):
    chat, accepted = (33,) * 1000, []
    for reads_ahead in (False, True):
        draft = Copying(clock, fixed=0.006, per_token=0.002, faithful=9, start=1000)
        model = Copying(clock, fixed=0.030, per_token=0.008, faithful=9, start=1000)
        bench = speculating(model, draft)
        if reads_ahead:
            assert ask(bench, chat, is_ahead=True, max_tokens=0).end.finish_reason == "length"
        accepted.append(ask(bench, chat, max_tokens=256).end.accepted_tokens)
    assert accepted[0] < 20
    assert accepted[1] > 150


@given(st.lists(st.integers(0, 2), min_size=2, max_size=40), st.integers(1, LONG - 1))
def test_a_lookup_goes_on_from_a_longest_match(tokens, written):
    prompt = max(1, len(tokens) - written)
    lookup = Lookup(tokens[:prompt], len(tokens))
    lookup.follow(tokens)
    for size in range(len(tokens) - prompt, 0, -1):
        ends = [end for end in range(size, len(tokens)) if tokens[:end][-size:] == tokens[-size:]]
        if ends:
            assert lookup.guess(1)[0] in [tokens[end] for end in ends]
            return
    assert lookup.odds(3) == []


def test_after_a_changed_word_a_lookup_goes_on_from_where_it_was():
    prompt = [*range(30), 50, 22, 51]  # it has the next word twice
    lookup = Lookup(prompt, 99)
    lookup.follow([*prompt, *range(21), 77, 22])
    assert lookup.guess(3) == [23, 24, 25]
    assert lookup.odds(1)[0] > 0.7
