import json
from dataclasses import replace

import pytest

from loaders.protocol import UNTYPED, KeepCaches, Message
from tests.runtime.test_steady import BLOCK, Rounding
from tests.support.scripted import Bench, ScriptedEngine

PERSONA = Message("system", "p" * 100)
FILE = "<file>" + "f" * 300 + "</file>\n\n"
either_cache = pytest.mark.parametrize("can_rewind", [True, False])


def turns(count):
    texts = ((f"question {n:03} " * 3, f"answer {n:03}. " * 5) for n in range(count))
    return [m for q, a in texts for m in (Message("user", q), Message("assistant", a))]


def unread_after_reading_ahead(guessed, sent, *, speakers=(), **engine):
    """The end of the real prompt that was not cached."""
    bench = Bench(ScriptedEngine(**engine))
    options = {"trim": True, "max_tokens": 5, "speakers": speakers}
    ahead = bench.ask(guessed, is_ahead=True, **options)
    assert (ahead.end.completion_tokens, ahead.text) == (0, "")
    reply = bench.ask(sent, **options)
    assert reply.end.cached_tokens == ahead.end.prompt_tokens  # it read nothing in vain
    assert reply.text == Bench(ScriptedEngine(**engine)).ask(sent, **options).text
    tokens = bench.engine.encode(reply.events[0].prompt)[reply.end.cached_tokens :]
    return b"".join(map(bench.engine.token_bytes, tokens)).decode()


@either_cache
def test_all_is_read_but_what_is_typed_and_a_file_is_too(can_rewind):
    guessed, sent = ([PERSONA, *turns(3), Message("user", FILE + x)] for x in (UNTYPED, "Why?"))
    unread = unread_after_reading_ahead(guessed, sent, can_rewind=can_rewind)
    assert unread == "Why?<|im_end|>\n<|im_start|>assistant\n"


@pytest.mark.parametrize("before", [[], ["The sea."]])
@pytest.mark.parametrize("after", [[], ["A ship.\nThe sea."]])
def test_a_cache_that_cannot_rewind_stops_short_of_lore_that_may_come_or_go(before, after):
    guessed, sent = (
        [PERSONA, *turns(3), *(Message("system", x) for x in lore), Message("user", text)]
        for lore, text in ((before, UNTYPED), (after, "A ship?"))
    )
    unread = unread_after_reading_ahead(guessed, sent, can_rewind=False, speakers=("Ada", "Ivo"))
    assert unread.startswith("system\nA ship." if after else "user\nA ship?")


def test_what_quotes_the_message_to_come_is_not_read():
    guessed = [PERSONA, *turns(3), Message("system", f"Answer {UNTYPED}"), Message("user", UNTYPED)]
    sent = [replace(m, content=m.content.replace(UNTYPED, "Why?")) for m in guessed]
    assert unread_after_reading_ahead(guessed, sent).startswith("Why?<|im_end|>\n<|im_start|>user")


@pytest.mark.parametrize("text", ["Yes.", "Why " * 14])
def test_an_overflowed_chat_is_cut_where_the_real_message_will_cut_it(text):
    for count in range(6, 14):
        guessed, sent = ([PERSONA, *turns(count), Message("user", x)] for x in (UNTYPED, text))
        assert unread_after_reading_ahead(guessed, sent, context=1024).startswith(text)


def test_a_user_who_writes_at_length_is_expected_to_again():
    pair = [Message("user", "x" * 200), Message("assistant", "Quite.")]
    for count in range(3, 7):
        guessed, sent = ([PERSONA, *pair * count, Message("user", x)] for x in (UNTYPED, "y" * 200))
        assert unread_after_reading_ahead(guessed, sent, context=1024).startswith("y")


def test_a_new_chat_is_read_though_a_long_one_begins_alike():
    bench = Bench(ScriptedEngine())
    bench.ask([PERSONA, *turns(9), Message("user", "And?")], max_tokens=1)
    bench.ask([PERSONA, Message("user", UNTYPED)], is_ahead=True)
    assert bench.ask([PERSONA, Message("user", "Hi")], max_tokens=1).end.cached_tokens > 100


class Copying(ScriptedEngine):
    def save(self, slot):
        return memoryview(json.dumps(self.caches[slot]).encode())

    def restore(self, slot, saved, length):
        self.caches[slot] = json.loads(bytes(saved))
        return True


def test_a_regeneration_keeps_its_cache_when_the_next_cut_is_read():
    bench, moves = Bench(Copying(context=1024)), 0
    bench.service.handle(-1, KeepCaches(2**20, 1024))
    for count in range(10, 15):
        *asked, answer = [PERSONA, *turns(count)]
        options = {"trim": True, "max_tokens": 1, "owner": "a"}
        bench.ask(asked, **options)
        ahead = bench.ask([*asked, answer, Message("user", UNTYPED)], is_ahead=True, **options).end
        moves += ahead.cached_tokens < ahead.prompt_tokens / 2
        again = bench.ask(asked, **options).end
        assert again.cached_tokens == again.prompt_tokens - 1
    assert moves


def test_it_spares_work_in_deterministic_mode_and_changes_no_answer():
    warm, cold = Bench(Rounding()), Bench(Rounding())
    for each in (warm, cold):
        each.service.attach(each.engine, BLOCK)
    ahead = warm.ask([*turns(2), Message("user", UNTYPED)], is_ahead=True).end
    replies = [b.ask([*turns(2), Message("user", "Why?")], max_tokens=20) for b in (warm, cold)]
    assert replies[0].end.cached_tokens > ahead.prompt_tokens - BLOCK
    assert replies[0].text == replies[1].text


def test_files_that_leave_no_room_are_not_read():
    bench = Bench(ScriptedEngine(context=256))
    failure = bench.ask(FILE + UNTYPED, trim=True, is_ahead=True).end
    assert (failure.code, bench.engine.forwards) == ("context_length_exceeded", [])
