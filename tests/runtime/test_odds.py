"""Log-probabilities, prompts of tokens, and several replies to one prompt."""

import math

import numpy as np
import pytest

from loaders.protocol import Delta, Odds, Spell, Spelt, Tokenise, Tokenised
from loaders.runtime import scheduler
from loaders.runtime.engine import Run
from tests.support.scripted import Bench, ScriptedEngine, says

TEXT = "thequickbrownfoxjumpsoverthelazydog" * 4


def odds_of(reply):
    return [event for event in reply.events if isinstance(event, Odds)]


def logprobs(tokens):
    """Of each token but the first, from one run on a fresh engine."""
    (rows,) = ScriptedEngine(batch_limit=999).forward([Run(0, tokens, len(tokens))])
    shares = np.exp(rows.astype(float))
    return np.log(shares / shares.sum(axis=1, keepdims=True))[:-1]


def check_exact(reply, prompt):
    odds = odds_of(reply)
    tokens = [each.token for each in odds]
    assert [each.token for each in odds if each.in_prompt] == list(prompt.encode())
    assert len(odds) == reply.end.prompt_tokens + reply.end.completion_tokens
    assert (odds[0].logprob, odds[0].rivals) == (None, ())
    for each, row in zip(odds[1:], logprobs(tokens), strict=True):
        assert each.logprob == pytest.approx(row[each.token])
        assert [rival.token for rival in each.rivals] == np.argsort(-row)[:2].tolist()


@pytest.mark.parametrize("info", [{}, {"can_rewind": False}, {"can_batch": False}])
@pytest.mark.parametrize("prompt", [TEXT, "a"])
def test_odds_are_the_models_own_whatever_is_cached_or_sampled(info, prompt):
    bench = Bench(ScriptedEngine(**info))
    bench.ask(text=prompt, max_tokens=3)
    wild = {"temperature": 3, "top_k": 4, "logit_bias": {"97": 5}, "repetition_penalty": 2}
    check_exact(bench.ask(text=prompt, max_tokens=5, odds=2, prompt_odds=True, **wild), prompt)


def test_a_prompt_that_has_to_wait_midway_is_told_once():
    bench = Bench(ScriptedEngine(context=216, batch_limit=2))
    bench.start(text="a", max_tokens=200)
    reply = bench.ask(text=TEXT, max_tokens=2, odds=2, prompt_odds=True)
    read = sum(len(run.tokens) for runs in bench.engine.forwards for run in runs)
    assert read > 200 + len(TEXT) + 2  # so some of it was read again
    check_exact(reply, TEXT)


def test_a_step_asks_for_few_logits_however_many_prompts_are_scored(monkeypatch):
    bench = Bench(ScriptedEngine())
    monkeypatch.setattr(scheduler, "MOST_LOGITS", 5 * bench.engine.info.vocabulary.size)
    replies = [bench.start(text=TEXT, max_tokens=0, odds=2, prompt_odds=True) for _ in range(3)]
    bench.finish()
    assert max(sum(run.rows for run in runs) for runs in bench.engine.forwards) == 5
    for reply in replies:
        check_exact(reply, TEXT)


def test_with_no_tokens_to_write_a_prompt_may_fill_the_context():
    bench = Bench(ScriptedEngine(context=len(TEXT)))
    reply = bench.ask(text=TEXT, max_tokens=0)
    assert (reply.text, reply.end.finish_reason, reply.end.completion_tokens) == ("", "length", 0)
    for text, most in ((TEXT, 1), (TEXT + "a", 0)):
        assert bench.ask(text=text, max_tokens=most).end.code == "context_length_exceeded"


def test_odds_come_before_their_text_and_spell_part_of_a_character():
    reply = says(b"\xf0\x9f", b"\xa6\x8a", odds=0)
    assert [type(event) for event in reply.events[1:-1]] == [Odds, Odds, Delta, Odds]
    assert [each.spelling for each in odds_of(reply)] == ["\xf0\x9f", "\xa6\x8a", "</s>"]
    assert all(math.isclose(each.logprob, 0, abs_tol=1e-9) for each in odds_of(reply))


def test_a_prompt_that_the_model_makes_nothing_of_is_a_failure():
    bench = Bench(ScriptedEngine())
    bench.engine._logits = lambda run: np.full((run.rows, 260), np.nan, np.float32)
    assert bench.ask(text="ab", max_tokens=0, prompt_odds=True).end.code == "bad_logits"


def test_tokens_are_taken_as_they_stand():
    bench = Bench(ScriptedEngine(adds_bos=True))
    as_text, as_ids = (
        bench.ask(text="ab", max_tokens=9),
        bench.ask(tokens=(256, 97, 98), max_tokens=9),
    )
    assert (as_ids.text, as_ids.events[0].prompt) == (as_text.text, "<s>ab")
    assert bench.ask(tokens=(97, 98), max_tokens=1).end.prompt_tokens == 2
    for tokens in ((), (260,), (-1,)):
        assert bench.ask(tokens=tokens).end.code == "invalid_request"


def test_a_text_is_tokenised_and_spelt():
    bench = Bench(ScriptedEngine(adds_bos=True))
    for request in (Tokenise("é</s>"), Spell((195, 169, 257)), Spell((260,))):
        bench.service.handle(0, request)
    *answers, failure = bench.events[0]
    assert answers == [Tokenised((195, 169, 257)), Spelt("é</s>")]
    assert "no token 260" in failure.message


@pytest.mark.parametrize(("most", "cached"), [(4, len(TEXT) - 1), (100, 0)])
def test_alternatives_take_turns_only_where_reading_again_is_slower(most, cached):
    bench = Bench(ScriptedEngine())
    replies = [bench.start(text=TEXT, max_tokens=most, is_alternative=bool(n)) for n in range(3)]
    other = bench.start(text="z", max_tokens=1)
    bench.service.step()
    assert other.end.finish_reason == "length"  # it did not wait behind them
    bench.finish()
    assert [reply.end.cached_tokens for reply in replies] == [0, cached, cached]
