from itertools import pairwise

import pytest

from loaders.protocol import Cancel, Count, Delta
from loaders.runtime.service import Service
from tests.runtime.clocked import Clock, Clocked
from tests.support.scripted import Bench

LONG = "x" * 3000


class Interruptible(Clocked):
    def forward_unless(self, runs, is_unwanted):
        began = self.clock.now
        for _ in range(100):
            if is_unwanted():
                return None
            self.clock.now += self.cost(runs) / 100
        self.clock.now = began
        return self.forward(runs)


class Posted(Bench):
    """Requests come in at set times, and wait for the step to end, as in a worker."""

    def __init__(self, engine, steady_block=0):
        super().__init__(engine)
        self.post, self.times = [], []
        self.service = Service(self._receive, lambda: [request for _, _, request in self._due()])
        self.service.attach(engine, steady_block)

    def finish(self):
        while self.service.busy:
            self.service.step()
            for letter in self._due():
                self.post.remove(letter)
                self.service.handle(*letter[1:])

    def _due(self):
        return [letter for letter in self.post if letter[0] <= self.engine.clock.now]

    def _receive(self, id_, event):
        self.events[id_].append(event)
        self.times.append((id_, event, self.engine.clock.now))


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


def chunks(engine):
    return [sum(len(run.tokens) for run in runs) for runs in engine.forwards]


@pytest.mark.parametrize("per_token", [0.001, 0.007, 0.05, 0.1])
def test_a_running_reply_never_pauses_for_a_second(per_token, clock):
    bench = Posted(Interruptible(clock, fixed=2 * per_token, per_token=per_token))
    running = bench.start(max_tokens=900)
    for _ in range(5):
        bench.service.step()
    late = bench.start(LONG, max_tokens=1)
    bench.finish()
    times = [at for id_, event, at in bench.times if id_ == running.id and type(event) is Delta]
    assert 0.2 < max(after - before for before, after in pairwise(times)) < 1
    assert late.end.completion_tokens == 1


def test_a_chunk_does_not_shrink_into_a_slower_kernel_and_a_longer_pause(clock):
    class Deepening(Interruptible):
        def cost(self, runs):
            size, depth = len(runs[-1].tokens), len(self.caches[runs[-1].slot])
            return size * (0.004 + depth * 2e-6) * (1 if size >= 64 else 2.4)

    bench = Posted(Deepening(clock))
    running = bench.start(max_tokens=900)
    bench.service.step()
    bench.start(LONG, max_tokens=1)
    bench.finish()
    times = [at for id_, event, at in bench.times if id_ == running.id and type(event) is Delta]
    assert max(after - before for before, after in pairwise(times)) < 0.56


@pytest.mark.parametrize("steady_block", [0, 64])
@pytest.mark.parametrize("per_token", [0.007, 0.2])
def test_stop_acts_in_the_midst_of_a_forward(per_token, steady_block, clock):
    bench = Posted(Interruptible(clock, per_token=per_token), steady_block)
    reply = bench.start(LONG)
    bench.post.append((5.0, reply.id, Cancel()))
    bench.finish()
    assert reply.end.finish_reason == "cancelled"
    assert clock.now < 6.1


def test_a_lone_prompt_is_cut_in_the_same_places_at_any_speed(clock):
    quick, slow = (Posted(Interruptible(clock, per_token=each)) for each in (0.0001, 1))
    for bench in (quick, slow):
        bench.ask(LONG, max_tokens=1)
    assert chunks(quick.engine) == chunks(slow.engine) == [512] * 5 + [459]


def test_questions_are_answered_during_a_prompt_and_do_not_keep_it_from_ending(clock):
    bench = Posted(Interruptible(clock, per_token=0.01))
    expected = Bench(Clocked()).ask(LONG, max_tokens=5).text
    reply = bench.start(LONG, max_tokens=5)
    bench.post += [(number / 3, number, Count(("a",))) for number in range(10, 80)]
    bench.finish()
    assert reply.text == expected
    assert max(at - id_ / 3 for id_, _, at in bench.times if id_) < 1
    assert clock.now < 30 + 6  # at most one chunk was in vain


@pytest.mark.parametrize(
    ("per_token", "fixed", "chunk"), [(0.0009, 0, 512), (0.03, 0, 64), (0.2, 0, 8), (0.001, 5, 512)]
)
def test_an_engine_that_cannot_give_up_gets_small_chunks_only_where_they_are_quicker(
    per_token, fixed, chunk, clock
):
    bench = Posted(Clocked(clock, fixed=fixed, per_token=per_token))
    bench.ask(max_tokens=2)
    bench.ask(LONG, max_tokens=1)
    assert chunks(bench.engine)[-2] == chunk


def test_prompts_that_come_together_are_read_together(clock):
    bench = Posted(Interruptible(clock, per_token=0.04))
    for letter in "abcd":
        bench.start(letter * 30, max_tokens=3)
    bench.finish()
    assert chunks(bench.engine) == [4 * 49, 4, 4]


def test_a_brief_prompt_does_not_wait_for_a_long_one(clock):
    bench = Posted(Interruptible(clock, per_token=0.01))
    long, brief = bench.start(LONG, max_tokens=1), bench.start(max_tokens=1)
    bench.service.step()
    assert (len(long.text), len(brief.text)) == (0, 1)


@pytest.mark.parametrize("steady_block", [0, 64])
def test_reading_ahead_gives_way_and_leaves_what_it_has_read(steady_block, clock):
    bench, tokens = Posted(Interruptible(clock, per_token=0.01), steady_block), (7,) * 3000
    ahead = bench.start([], tokens=tokens, is_ahead=True, max_tokens=0)
    for _ in range(10):
        bench.service.step()
    read = sum(chunks(bench.engine))
    asked = bench.ask([], tokens=tokens, max_tokens=1)
    assert ahead.end.finish_reason == "cancelled"
    assert 0 < read == asked.end.cached_tokens < 3000


def test_reading_ahead_waits_for_a_running_reply():
    bench = Bench(Clocked())
    bench.start(max_tokens=20)
    ahead = bench.start([], tokens=(7,) * 300, is_ahead=True, max_tokens=0)
    bench.finish()
    assert chunks(bench.engine)[1:20] == [1] * 19
    assert ahead.end.finish_reason == "length"


def test_reading_ahead_what_a_slot_holds_changes_nothing():
    bench = Bench(Clocked(can_rewind=False))
    bench.ask([], tokens=(7,) * 300, max_tokens=5)
    forwards = len(bench.engine.forwards)
    bench.ask([], tokens=(7,) * 300, is_ahead=True, max_tokens=0)
    assert (len(bench.engine.forwards), len(bench.engine.caches[0])) == (forwards, 304)
