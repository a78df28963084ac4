"""A draft model's guesses, its cache and its failures."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import shared_length
from loaders.runtime.engine import Run
from loaders.runtime.speculation.draft import IN_STEP, PIECE_SECONDS, DraftModel, open_draft
from tests.support.engines import open_engine, repacked
from tests.support.scripted import ScriptedEngine


class Sure(ScriptedEngine):
    def forward(self, runs):
        return [1e4 * rows for rows in super().forward(runs)]


class Odds(ScriptedEngine):
    """Gives its best token these odds, one forward after another."""

    def __init__(self, *odds, best=97):
        super().__init__()
        self._odds, self._best = iter(odds), best

    def _logits(self, run):
        odds, size = next(self._odds), len(self.pieces)
        row = np.full((1, size), (1 - odds) / (size - 1), dtype=np.float32)
        row[0, self._best] = odds
        return np.log(row)


def greedy(engine, tokens, count):
    engine.rewind(0, 0)
    written = []
    for _ in range(count):
        written.append(int(engine.forward([Run(0, written[-1:] or tokens, 1)])[0].argmax()))
    return written


def caught_up(draft, tokens):
    while draft.backlog(tokens):
        assert draft.guess(tokens, 4) == []
    return draft


def read_by(engine):
    return [len(run.tokens) for (run,) in engine.forwards]


def opened(draft, main):
    return open_draft(lambda *_: draft, None, main)


@settings(max_examples=30)
@given(st.lists(st.tuples(st.integers(0, 40), st.binary(min_size=1, max_size=40)), max_size=5))
def test_it_guesses_as_a_fresh_model_would_whatever_it_saw_before(edits):
    draft, tokens = DraftModel(Sure()), []
    for cut, added in edits:
        tokens = tokens[: max(0, len(tokens) - cut)] + list(added)
        expected = greedy(Sure(batch_limit=512), tokens, 3)
        assert caught_up(draft, tokens).guess(tokens, 3) == expected
        tokens += expected[:2]


def test_it_reads_no_token_twice():
    draft = DraftModel(engine := Sure())
    guesses = draft.guess([1, 2, 3], 4)
    draft.guess([1, 2, 3, *guesses[:2], 5], 1)
    assert read_by(engine) == [3, 1, 1, 1, 1]


@pytest.mark.parametrize(("seconds", "largest"), [(0, 64), (2 * PIECE_SECONDS, IN_STEP)])
def test_it_catches_up_in_pieces_that_suit_its_speed(seconds, largest):
    engine, tokens = Sure(), [7] * 1000
    draft = DraftModel(engine, clock=itertools.count(0, seconds).__next__)
    assert draft.backlog(tokens) == 1000
    for calls in itertools.count(1):
        if draft.guess(tokens := [*tokens, 8], 1):  # the reply goes on meanwhile
            break
        assert len(engine.forwards) == calls
    assert (max(read_by(engine)[1:]), sum(read_by(engine))) == (largest, len(tokens))


@pytest.mark.parametrize(
    ("engine", "count"),
    [
        (Odds(0.99, 0.99, 0.99, 0.99), 4),
        (Odds(0.99, 0.99, 0.1), 2),
        (Odds(0.8, 0.8, 0.8), 2),  # doubts add up
        (Odds(0.1), 0),
        (Odds(np.nan), 0),
        (Odds(0.99, best=257), 0),  # the end of the reply
    ],
)
def test_it_stops_when_unsure(engine, count):
    draft = DraftModel(engine)
    assert (draft.guess([1], 4), draft.has_failed) == ([97] * count, False)


def test_it_keeps_within_its_own_context():
    draft = DraftModel(Sure(context=10))
    assert [len(draft.guess([1] * length, 5)) for length in (4, 8, 10, 99)] == [5, 2, 0, 0]
    assert (draft.backlog([1] * 99), draft.has_failed) == (0, False)


def test_one_that_fails_is_dropped_with_its_reason(capsys):
    draft = DraftModel(engine := Sure())
    engine.forward = lambda _: 1 / 0
    assert draft.guess([1], 4) == []
    del engine.forward
    assert (draft.guess([1], 4), draft.backlog([1] * 99), draft.has_failed) == ([], 0, True)
    assert "draft model is dropped. ZeroDivisionError" in capsys.readouterr().err
    assert "ZeroDivisionError" in open_draft(lambda *_: 1 / 0, None, Sure())[1]


def test_the_vocabularies_must_spell_alike():
    other = Sure()
    other.pieces[200] = b"else"
    assert opened(other, Sure()) == (None, "The two vocabularies differ, first at token 200.")
    assert "460" in opened(Sure(), Sure(["more"] * 200))[1]
    assert "take back" in opened(Sure(can_rewind=False), Sure())[1]
    assert opened(Sure(controls=("<a>", "<b>", "<c>", "<d>")), Sure())[0]


def test_a_token_that_only_one_of_them_has_reaches_neither():
    draft, _ = opened(small := Sure(), Sure(["added"]))
    assert draft.guess([1, 260], 1)
    assert 260 not in small.caches[0]
    assert DraftModel(Sure(["added"])).guess([1], 1) == [260]
    assert opened(Sure(["added"]), Sure())[0].guess([1], 1) == []


def test_a_real_model_guesses_its_own_reply(small_model, tmp_path):
    path = repacked(small_model, tmp_path)
    main = open_engine("llama.cpp", path)
    draft, problem = opened(open_engine("llama.cpp", path), main)
    tokens = main.encode("The days of the week, in order, are these seven: Monday, Tuesday, " * 2)
    tokens += main.encode("and the months are January, February,")
    whole, right, wrong = tokens + greedy(main, tokens, 16), 0, 0
    assert (problem, draft.backlog(tokens)) == ("", len(tokens))
    while left := whole[len(tokens) :]:
        guesses = draft.guess(tokens, min(7, len(left)))
        accepted = shared_length(guesses, left)
        right, wrong = right + accepted, wrong + len(guesses) - accepted
        tokens = whole[: len(tokens) + accepted + 1]
    assert (right >= 10, wrong) == (True, 0)
