"""Deterministic mode: each token is computed by the same forwards, whatever else has run."""

import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import Cancel, Failure
from tests.support.scripted import Bench, ScriptedEngine

BLOCK = 8


class Rounding(ScriptedEngine):
    """Like a real kernel, its logits depend on how the cache was filled, and on who shares it."""

    def __init__(self, **options):
        super().__init__(**options)
        self.history = {}

    def forward(self, runs):
        for run in runs:
            how = run.slot, len(runs), len(self.caches[run.slot]), len(run.tokens)
            kept = self.history.get(run.slot, [])[: len(self.caches[run.slot])]
            self.history[run.slot] = kept + [(token, how) for token in run.tokens]
        return super().forward(runs)

    def _logits(self, run):
        logits = super()._logits(run)
        noise = np.random.default_rng(zlib.crc32(repr(self.history[run.slot]).encode()))
        return logits + noise.normal(size=logits.shape[1]).astype(np.float32)


def steady(engine):
    bench = Bench(engine)
    bench.capabilities = bench.service.attach(engine, BLOCK)
    return bench


def among(bench, text, earlier, beside):
    for each in earlier:
        bench.ask((), text=each, max_tokens=12)
    for each in beside:
        bench.start((), text=each, max_tokens=5)
    return bench.ask((), text=text, max_tokens=12)


prompts = st.integers(1, 40).map(lambda length: "abcdefghij".join("01234")[:length])


@settings(max_examples=40)
@given(prompts, st.lists(prompts, max_size=3), st.lists(prompts, max_size=8), st.booleans())
def test_a_reply_is_the_same_whatever_came_before_or_beside_it(text, earlier, beside, rewinds):
    alone = among(steady(Rounding(can_rewind=rewinds)), text, [], [])
    assert among(steady(Rounding(can_rewind=rewinds)), text, earlier, beside).text == alone.text


def test_the_usual_scheduler_makes_no_such_promise():
    text = "a prompt of some length"
    assert (
        among(Bench(Rounding()), text, [text], []).text
        != Bench(Rounding()).ask((), text=text, max_tokens=12).text
    )


def test_a_prompt_that_goes_on_from_a_reply_reuses_only_whole_blocks_of_the_prompt():
    bench = steady(Rounding())
    longer = "x" * 20 + bench.ask((), text="x" * 20, max_tokens=20).text
    warm = bench.ask((), text=longer, max_tokens=12)
    assert warm.end.cached_tokens == 2 * BLOCK
    assert warm.text == steady(Rounding()).ask((), text=longer, max_tokens=12).text


@pytest.mark.parametrize("mishap", ["cancel", "failure"])
def test_a_reply_that_ends_midway_leaves_no_trace(mishap, monkeypatch):
    bench, text = steady(Rounding()), "y" * 30
    first, second = (bench.start((), text=text, max_tokens=12) for _ in range(2))
    bench.service.step()
    if mishap == "cancel":
        bench.service.handle(first.id, Cancel())
    else:
        with monkeypatch.context() as patch:
            patch.setattr(bench.engine, "_logits", lambda _: 1 / 0)
            bench.service.step()
        assert isinstance(first.end, Failure)
    bench.finish()
    assert second.text == steady(Rounding()).ask((), text=text, max_tokens=12).text


def test_a_template_sees_a_stopped_clock_or_the_time_that_it_is_given():
    dated = "{{ strftime_now('%Y-%m-%d') }} {{ messages[0].content }}"
    accepted = steady(ScriptedEngine([], template=dated)).ask().events[0]
    assert accepted.prompt == "2026-01-01 Hi"
    bench = Bench(ScriptedEngine([], template=dated))
    assert bench.ask(now="2001-02-03T04:05:06").events[0].prompt == "2001-02-03 Hi"
    accepted = bench.ask().events[0]
    assert accepted.prompt == f"{accepted.now[:10]} Hi" != "2001-02-03 Hi"
