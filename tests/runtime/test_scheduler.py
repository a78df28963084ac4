import pytest
from hypothesis import given
from hypothesis import strategies as st

from loaders.protocol import Cancel, Final, Message
from tests.support.scripted import Bench, ScriptedEngine

REQUESTS = st.lists(
    st.tuples(st.text("ab", max_size=90), st.integers(1, 150), st.integers(0, 20)),
    min_size=1,
    max_size=7,
)


@given(REQUESTS, st.booleans(), st.booleans(), st.sampled_from([200, 4096]))
def test_a_reply_is_the_same_alone_and_in_a_crowd(requests, can_batch, can_rewind, context):
    crowd = Bench(ScriptedEngine(context=context, can_batch=can_batch, can_rewind=can_rewind))
    replies = []
    for text, length, pause in requests:
        replies.append(crowd.start(text, max_tokens=length, temperature=1, seed=length))
        for _ in range(pause):
            crowd.service.step()
    crowd.finish()
    for (text, length, _), reply in zip(requests, replies, strict=True):
        alone = Bench(ScriptedEngine(context=context))
        assert reply.text == alone.ask(text, max_tokens=length, temperature=1, seed=length).text
        assert [event for event in reply.events if isinstance(event, Final)] == [reply.end]
        assert reply.end.finish_reason == "length"


@pytest.mark.parametrize(("can_batch", "widest"), [(True, 3), (False, 1)])
def test_replies_share_a_forward_where_the_engine_can(can_batch, widest):
    bench = Bench(ScriptedEngine(can_batch=can_batch))
    for text in "abc":
        bench.start(text, max_tokens=9)
    bench.finish()
    assert max(map(len, bench.engine.forwards)) == widest


def test_a_running_reply_goes_on_while_a_long_prompt_is_read():
    bench = Bench(ScriptedEngine())
    running = bench.start(max_tokens=100)
    bench.service.step()
    late = bench.start("x" * 2000, max_tokens=1)
    for _ in range(10):
        bench.service.step()
    assert (len(running.text), late.text) == (11, "")


def test_the_next_turn_reuses_the_cache_after_other_chats():
    bench, question = Bench(ScriptedEngine()), Message("user", "q" * 200)
    first = bench.ask([question], max_tokens=5)
    bench.ask("other" * 20, max_tokens=5)
    bench.ask("another" * 20, max_tokens=5)
    chat = [question, Message("assistant", first.text), Message("user", "And?")]
    assert bench.ask(chat, max_tokens=5).end.cached_tokens == first.end.prompt_tokens + 4


@pytest.mark.parametrize(("can_rewind", "cached"), [(True, 20), (False, 0)])
def test_a_regeneration_reuses_what_the_engine_can_keep(can_rewind, cached):
    bench = Bench(ScriptedEngine(can_rewind=can_rewind))
    first, again = bench.ask(max_tokens=5), bench.ask(max_tokens=5)
    assert (again.text, again.end.cached_tokens) == (first.text, cached)


@pytest.mark.parametrize("steps", [0, 1, 40], ids=["waiting", "in the prompt", "in the reply"])
def test_cancelling_ends_one_reply_once_and_frees_its_slot(steps):
    bench = Bench(ScriptedEngine(slots=1))
    cancelled, other = bench.start("x" * 500), bench.start(max_tokens=3)
    for _ in range(steps):
        bench.service.step()
    bench.service.handle(cancelled.id, Cancel())
    bench.service.handle(cancelled.id, Cancel())
    bench.finish()
    assert [e.finish_reason for e in cancelled.events if isinstance(e, Final)] == ["cancelled"]
    assert len(other.text) == 3


def test_a_failed_forward_leaves_no_wrong_cache_behind(monkeypatch):
    bench = Bench(ScriptedEngine())
    expected, forward = bench.ask(max_tokens=5).text, bench.engine.forward

    def fail_halfway(runs):
        forward(runs)
        raise MemoryError("out of memory")

    with monkeypatch.context() as patch:
        patch.setattr(bench.engine, "forward", fail_halfway)
        assert bench.ask(max_tokens=5).end.message == "MemoryError: out of memory"
    again = bench.ask(max_tokens=5)
    assert (again.text, again.end.cached_tokens) == (expected, 0)
