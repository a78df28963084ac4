"""Caches that leave their slots, on an engine whose text shows any fault in its cache."""

import os
import shutil
import struct
import sys
import tempfile
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loaders.protocol import ForgetCaches, KeepCaches, Message, Tended, WorkerExtension, WriteCaches
from loaders.runtime import prefix_disk
from tests.support.scripted import Bench, ScriptedEngine


class SavingEngine(ScriptedEngine):
    """A saved cache is its tokens as text, so a file shows what is in it."""

    def __init__(self, **info):
        super().__init__(**{"batch_limit": 512} | info)
        self.saves, self.restored = 0, []

    def save(self, slot):
        self.saves += 1
        return memoryview("".join(map(chr, self.caches[slot])).encode())

    def restore(self, slot, saved, length):
        self.restored.append(bytes(saved))
        self.caches[slot] = [*map(ord, bytes(saved).decode())]
        assert len(self.caches[slot]) == length
        assert sum(map(len, self.caches.values())) <= self.info.context
        return True


class Worker(Bench):
    def __init__(self, folder, ram=10**6, disk=10**6, key="key", kind=SavingEngine, **info):
        super().__init__(kind(**{"context": 700} | info))
        self.tend(KeepCaches(ram, 10**6, disk, str(folder), key))

    def tend(self, request):
        self.service.handle(-1, request)
        assert self.events.pop(-1) == [Tended()]

    def write(self, *owners):
        self.tend(WriteCaches(owners, is_last=True))

    def cached(self, text, owner="", **options):
        """The reply is checked against that of an engine with no history."""
        options = {"max_tokens": 3, "temperature": 1, "seed": 1} | options
        reply = self.ask(text, owner=owner, **options)
        assert reply.text == Bench(ScriptedEngine(batch_limit=512)).ask(text, **options).text != ""
        return reply.end.cached_tokens


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "prefixes"


def on_disk(folder):
    return [path.read_bytes() for path in sorted(folder.glob("*"))]


KINDS = st.fixed_dictionaries({"can_rewind": st.booleans(), "minds_idle_slots": st.booleans()})
OWNERS = st.sampled_from(["", "one", "two"])
TEXTS = st.lists(st.sampled_from(["a" * 140, "b" * 90, "c" * 20]), min_size=1, max_size=4)
STEPS = st.one_of(
    st.tuples(st.just("ask"), st.lists(st.tuples(TEXTS.map("".join), OWNERS), max_size=3)),
    st.tuples(st.sampled_from(["write", "restart"]), st.none()),
    st.tuples(st.just("tend"), st.builds(ForgetCaches, OWNERS, st.booleans())),
)


@settings(max_examples=40)
@given(st.lists(STEPS, min_size=4, max_size=12), KINDS, st.sampled_from([600, 10**6]))
def test_a_reply_is_the_same_after_any_history(steps, kind, ram):
    options = {"max_tokens": 3, "temperature": 1, "seed": 1}
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(folder, ram, slots=2, **kind)
        for action, subject in steps:
            if action == "ask":
                replies = [worker.start(text, owner=owner, **options) for text, owner in subject]
                worker.finish()
                for (text, _), reply in zip(subject, replies, strict=True):
                    assert reply.text == Bench(ScriptedEngine()).ask(text, **options).text != ""
            elif action == "tend":
                worker.tend(subject)
            else:
                worker.write("one", "two")
            if action == "restart":
                worker = Worker(folder, ram, slots=2, **kind)
        worker.write()


@pytest.mark.parametrize(
    ("terms", "is_kept"),
    [({}, True), ({"ram": 0}, False), ({"ram": 1500}, False), ({"kind": ScriptedEngine}, False)],
    ids=["kept", "off", "over the budget", "not saving"],
)
def test_a_chat_comes_back_after_six_others(folder, terms, is_kept):
    worker = Worker(folder, **terms)
    for letter in "abcdefg":
        worker.cached(letter * 400)
    assert (worker.cached("a" * 400) > 400) == is_kept
    assert not folder.exists()


@pytest.mark.parametrize(("ram", "in_slots"), [(10**6, 1), (0, 2)])
def test_idle_chats_leave_an_engine_that_they_slow_if_ram_can_have_them(folder, ram, in_slots):
    worker = Worker(folder, ram, minds_idle_slots=True)
    assert [worker.cached(letter * 200) > 200 for letter in "abab"] == [False, False, True, True]
    assert sum(map(bool, worker.engine.caches.values())) == in_slots


def test_a_new_chat_borrows_the_start_of_a_long_one_which_stays(folder):
    worker, long = Worker(folder, context=2000), "a" * 150 + "b" * 600
    worker.cached(long)
    assert (worker.cached("a" * 150 + "c") > 150, worker.cached(long) > 750) == (True, True)


def test_a_long_tail_is_kept_when_it_is_cut_off_and_a_short_one_costs_no_copy(folder):
    worker = Worker(folder, slots=1)
    worker.cached("a" * 500)
    worker.cached("a" * 450 + "b" * 50)
    assert worker.engine.saves == 0
    worker.cached("a" * 200)
    assert worker.cached("a" * 450 + "b" * 50) > 500


def test_a_copy_that_a_longer_one_contains_gives_up_its_room(folder):
    worker = Worker(folder, ram=1100, slots=1)
    for text in ("z" * 200, "a" * 300, "y", "a" * 400, "y"):
        worker.ask(text=text, max_tokens=0)
    worker.ask(text="b" * 400, max_tokens=0)
    assert worker.ask(text="z" * 200, max_tokens=0).end.cached_tokens == 199


def test_a_pinned_copy_outlasts_newer_ones(folder, tmp_path):
    (tmp_path / "worker.py").write_text(
        "from loaders.hooks import hook\n@hook\ndef pin_prefix(): return 300"
    )
    worker = Worker(folder, ram=1000, slots=1)
    worker.cached("a" * 400, extensions=(WorkerExtension("pin", str(tmp_path)),))
    for letter in "bcdef":
        worker.cached(letter * 400)
    assert worker.cached("a" * 400) > 400


def test_a_cache_that_cannot_rewind_goes_back_to_a_checkpoint(folder):
    worker, question = Worker(folder, can_rewind=False, batch_limit=64), Message("user", "a" * 500)
    worker.cached([question], "chat")
    assert worker.cached([question], "chat") > 450
    worker.write("chat")
    restarted = Worker(folder, can_rewind=False)
    assert restarted.cached([question, Message("assistant", "?")], "chat") > 450
    assert restarted.cached("a" * 300, "chat") == 0


def test_a_restore_takes_no_room_that_running_replies_hold(folder):
    worker = Worker(folder)
    worker.cached("a" * 600)
    running = worker.start("b" * 300, max_tokens=40)
    for _ in range(8):
        worker.service.step()
    assert worker.cached("a" * 150) < 100
    assert (len(running.text), worker.engine.restored) == (40, [])


@pytest.mark.parametrize("call", ["save", "restore"])
def test_an_engine_that_fails_to_copy_fails_no_reply(folder, call):
    def fail(slot, *_):
        worker.engine.caches[slot] += [0] * (call == "restore")
        raise MemoryError

    setattr((worker := Worker(folder)).engine, call, fail)
    assert [worker.cached(letter * 400) < 10 for letter in "aba"] == [True] * 3


def test_only_a_saved_chats_own_tokens_reach_the_disk(folder):
    worker, start = Worker(folder, slots=1), "a" * 300
    worker.cached(start + "SECRET" * 30)
    worker.cached(start + "b" * 30, "chat")
    worker.write("chat", "")
    written = on_disk(folder)
    worker.cached(start + "b" * 30 + "SECRET" * 30)
    worker.write("chat", "")
    worker.cached("c" * 300)
    worker.cached(start + "b" * 30 + "d" * 30, "chat")
    worker.write("chat", "")
    assert len(written := written + on_disk(folder)) == 2
    for secret in (b"SECRET", struct.pack("<6I", *b"SECRET")):
        assert [b"b" * 30 in each and secret not in each for each in written] == [True, True]
    if sys.platform != "win32":
        assert [path.stat().st_mode & 0o77 for path in (folder, *folder.iterdir())] == [0, 0]


def test_a_chat_is_written_though_another_request_took_its_slot(folder):
    worker = Worker(folder, slots=1)
    worker.cached("a" * 300, "chat")
    worker.cached("a" * 299 + "!")
    worker.write("chat")
    assert Worker(folder).cached("a" * 300, "chat") > 300


@pytest.mark.parametrize("ending", ["is_last", "is_settled"])
def test_a_file_is_not_written_again_for_each_turn_until_the_chat_has_settled(folder, ending):
    worker = Worker(folder, context=4096)
    worker.cached("a" * 2000, "chat")
    worker.write("chat")
    for added, saves in ((150, 1), (450, 1), (600, 2), (630, 2)):
        worker.cached("a" * (2000 + added), "chat")
        worker.tend(WriteCaches(("chat",)))
        worker.write()
        assert worker.engine.saves == saves
    worker.tend(WriteCaches(("chat",), **{ending: True}))
    worker.write()
    assert Worker(folder, context=4096).cached("a" * 2630, "chat") > 2630


def test_what_a_killed_worker_left_half_written_goes_with_the_next_write(folder):
    (worker := Worker(folder)).cached("a" * 300, "chat")
    worker.write("chat")
    (path,) = folder.iterdir()
    path.rename(f"{path}.x.partial")
    worker.write("chat")
    assert list(folder.iterdir()) == [path]


def replying(worker, text, tokens):
    reply = worker.start(text, max_tokens=tokens)
    while not reply.text:
        worker.service.step()
    return reply


def test_a_reply_goes_on_while_another_chats_file_is_read(folder, monkeypatch):
    (worker := Worker(folder)).cached("a" * 300, "chat")
    worker.write("chat")
    may_end, checksum, reads = threading.Event(), prefix_disk._checksum, []

    def slowly(*parts):
        reads.append(may_end.wait(10))
        return checksum(*parts)

    monkeypatch.setattr(prefix_disk, "_checksum", slowly)
    running = replying(worker := Worker(folder), "b", 20)
    waiting = worker.start("a" * 300, owner="chat", max_tokens=3)
    while len(running.text) < 20:
        worker.service.step()
    may_end.set()
    worker.finish()
    assert (reads, waiting.end.cached_tokens > 300) == ([True], True)


def test_a_long_cache_is_neither_copied_nor_restored_during_a_reply(folder):
    worker = Worker(folder, slots=2, context=2000)
    worker.tend(KeepCaches(10**6, 10**6, 10**6, str(folder), "key", brief_tokens=200))
    for letter in "abcd":
        worker.cached(letter * 300, letter)
    running, saves = replying(worker, "e", 30), worker.engine.saves
    worker.tend(WriteCaches(("d",), is_settled=True))
    worker.start("f", max_tokens=1)  # which takes the slot of d
    waiting = worker.start("a" * 300, owner="a", max_tokens=3)
    while len(running.text) < 30:
        worker.service.step()
    assert (worker.engine.saves, worker.engine.restored) == (saves, [])
    worker.finish()
    assert waiting.end.cached_tokens > 300


def flipped(place):
    return lambda data: data[:place] + bytes([data[place] ^ 1]) + data[place:][1:]


@pytest.mark.parametrize(
    "spoil",
    [
        *map(flipped, (0, 35, 43, 44, 1200, -1)),
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:20],
        lambda data: b"",
    ],
)
def test_a_damaged_file_is_removed_and_never_reaches_the_engine(folder, spoil):
    (worker := Worker(folder)).cached("a" * 300, "chat")
    worker.write("chat")
    (path,) = folder.iterdir()
    path.write_bytes(spoil(path.read_bytes()))
    worker = Worker(folder)
    assert worker.cached("a" * 300, "chat") == 0
    assert (worker.engine.restored, on_disk(folder)) == ([], [])


def test_another_models_file_is_not_used_even_under_this_ones_name(folder):
    (worker := Worker(folder, key="other")).cached("a" * 300, "chat")
    worker.write("chat")
    assert (Worker(folder).cached("a" * 300, "chat"), len(on_disk(folder))) == (0, 1)
    (path,) = folder.iterdir()
    path.rename(str(path).replace("-other.", "-key."))
    assert (Worker(folder).cached("a" * 300, "chat"), on_disk(folder)) == (0, [])


@pytest.mark.parametrize("fault", ["full", "nearly full", "no folder"])
def test_a_disk_that_fails_only_loses_the_cache(folder, monkeypatch, fault):
    def full(*_):
        raise OSError(28, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(os, "replace", full)
    elif fault == "nearly full":
        monkeypatch.setattr(prefix_disk, "LEFT_FREE", shutil.disk_usage(folder.parent).total)
    else:
        folder.touch()
    (worker := Worker(folder)).cached("a" * 300, "chat")
    worker.write("chat")
    assert (on_disk(folder), worker.cached("a" * 300, "chat") > 300) == ([], True)


def test_all_models_share_the_disk_and_the_file_used_longest_ago_goes(folder):
    def visit(key):
        cached = (worker := Worker(folder, disk=4000, key=key)).cached("a" * 300, "chat")
        worker.write("chat")
        for path in folder.iterdir():  # a file system's clock may be coarse
            os.utime(path, (0, path.stat().st_mtime - 10))
        return cached > 300

    assert [*map(visit, "abacab")] == [False, False, True, False, True, False]


def test_a_deleted_chat_goes_from_ram_and_disk_though_it_is_being_written(folder, monkeypatch):
    begun, deleted, rename = threading.Event(), threading.Event(), os.replace
    monkeypatch.setattr(os, "replace", lambda *a: (begun.set(), deleted.wait(), rename(*a)))
    worker = Worker(folder)
    for text, owner in (("a", "chat"), ("b", "other"), ("c", "chat")):
        worker.cached(text * 400, owner)
    worker.tend(WriteCaches(("chat",)))
    assert begun.wait(60)
    worker.tend(ForgetCaches("chat"))
    deleted.set()
    worker.write("chat")
    assert (on_disk(folder), any(worker.engine.caches.values())) == ([], False)
    assert [worker.cached(text * 400) > 400 for text in "abc"] == [False, True, False]


def test_a_deleted_message_is_never_written_again_but_its_chat_stays_warm(folder):
    (worker := Worker(folder)).cached("a" * 300 + "SECRET", "chat")
    worker.write("chat")
    worker.tend(ForgetCaches("chat", spares_slot=True))
    worker.write("chat")
    assert on_disk(folder) == []
    assert worker.cached("a" * 300, "chat") > 300
    worker.write("chat")
    assert [b"SECRET" in each for each in on_disk(folder)] == [False]
