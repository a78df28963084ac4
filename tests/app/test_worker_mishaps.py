"""A real worker that hangs, or whose model's files are taken away, in the middle of a chat."""

import os
import shutil
import sys
from types import SimpleNamespace

import psutil
import pytest

from loaders.protocol import Fault, Generate, Progress
from loaders.runtime import pulse
from modules.serving import prefix_keeper, watchdog, worker
from modules.serving.manager import NO_MODEL
from modules.serving.watchdog import LONGEST_STALL, LONGEST_STEP, Watchdog
from tests.support.catalogue import add_extension
from tests.support.engines import repacked
from tests.support.product import wait_until

# After three tokens it does what the question says.
OBEDIENT = """
import ctypes, os, signal, time
from loaders.hooks import hook

@hook
def logits_processor(request, tokenizer):
    count = iter(range(9999))

    def process(token_ids, logits):
        if (number := next(count)) == 3:
            exec(request.messages[-1].content)
        logits[:] = float("-inf")
        logits[tokenizer.encode("q" if number < 5 else "</s>")] = 0
        return logits

    return process
"""
POSIX = pytest.mark.skipif(sys.platform == "win32", reason="it has neither the signal nor libc")


class Chat:
    def __init__(self, services):
        self._services, self._chats, self.id = services, services.conversations, None

    def send(self, text):
        self.id = self._chats.send(self.id, self.id and self.last.id, text)

    @property
    def last(self):
        return self._services.store.branch(self.id, 1)[0]

    def ending(self):
        wait_until(lambda: not self._chats.is_replying(self.id))
        return self.last.content, self.last.details.get("error")

    def answer(self, text="pass"):
        self.send(text)
        return self.ending()


@pytest.fixture(scope="module")
def gguf(tiny_llama, tmp_path_factory):
    return repacked(tiny_llama, tmp_path_factory.mktemp("gguf"))


@pytest.fixture
def chat(services):
    add_extension(services, "obedient", worker_py=OBEDIENT)
    return Chat(services)


def load(services, path):
    loaded = services.manager.load(services.library.at(path), {"threads": 1})
    return psutil.Process(loaded.backend.pid)


@pytest.mark.parametrize(
    ("hang", "cause"),
    [
        pytest.param("os.kill(os.getpid(), signal.SIGSTOP)", "had stopped doing", marks=POSIX),
        # These two keep Python's lock, as a library that is stuck may.
        pytest.param("ctypes.PyDLL(None).pause()", "had stopped doing", marks=POSIX),
        ("sum(range(10**18))", "stuck in one step"),
        ("while True: time.sleep(0.001), sum(range(20_000))", "extension obedient did not return"),
    ],
)
def test_a_hung_worker_is_ended_and_the_chat_goes_on(
    services, chat, gguf, monkeypatch, hang, cause
):
    process = load(services, gguf)
    chat.send(hang)
    wait_until(lambda: chat.last.content == "qqq")
    with monkeypatch.context() as patch:
        patch.setattr(worker, "TICK_SECONDS", 0.05)
        patch.setattr(watchdog, "LONGEST_STEP" if "step" in cause else "LONGEST_STALL", 5)
        if "sum" in hang:  # however busy the machine, it counts as computing
            patch.setattr(watchdog, "LEAST_CPU_SECONDS", 0)
        text, error = chat.ending()
    assert (text, cause in error, services.manager.status.state) == ("qqq", True, "crashed"), error
    wait_until(lambda: not process.is_running())
    assert chat.answer() == ("qqqqq", None)


def ticks_until_ended(cpu_seconds, *, heard_every=None, is_stopping=False, has_work=True):
    used = iter(range(10**6))
    dog = Watchdog(lambda: cpu_seconds(next(used)))
    for tick in range(1, 3 * LONGEST_STEP):
        if heard_every and tick % heard_every == 0:
            dog.hear()
        if dog.tick(has_work=has_work, is_stopping=is_stopping):
            return tick
    return None


@pytest.mark.parametrize(
    ("cpu_seconds", "state", "ticks"),
    [
        (lambda _: 0, {"has_work": False}, None),
        (lambda tick: tick, {"heard_every": LONGEST_STEP - 1}, None),  # a token an hour
        (lambda tick: tick / 1000, {"heard_every": 600}, None),  # it waits for a GPU
        (lambda _: None, {"heard_every": 600}, None),  # or for a disk
        (lambda _: 0, {"heard_every": LONGEST_STALL}, None),
        (lambda _: 0, {}, LONGEST_STALL + 1),
        (lambda tick: tick, {}, LONGEST_STEP),
        (lambda _: 0, {"is_stopping": True}, watchdog.LONGEST_STALL_AFTER_STOP + 1),
        (lambda tick: tick, {"is_stopping": True}, watchdog.LONGEST_STEP_AFTER_STOP),
    ],
)
def test_a_slow_worker_is_told_from_a_hung_one(cpu_seconds, state, ticks):
    assert ticks_until_ended(cpu_seconds, **state) == ticks


def test_a_slow_step_is_not_blamed_on_an_extension_that_has_returned(monkeypatch):
    monkeypatch.setattr(pulse, "BEAT_SECONDS", 0.01)
    heard = []
    beating = pulse.Pulse(lambda event: heard.append(type(event)))
    beating.note_request(Generate((), extensions=(SimpleNamespace(name="slow", folder="slow"),)))
    hook = compile("wait_until(lambda: heard)", os.path.join("slow", "worker.py"), "exec")
    exec(hook, {"wait_until": wait_until, "heard": heard})
    wait_until(lambda: heard[-1] is Progress)
    beating.note_turn(is_busy=False)
    assert heard[0] is Fault


@POSIX
def test_a_model_deleted_by_another_program_answers_until_it_must_load_again(
    services, chat, folder
):
    process = load(services, folder)
    moved = folder.rename(folder.with_name("elsewhere"))
    shutil.rmtree(services.repacks.folder)
    assert chat.answer() == ("qqqqq", None)
    assert services.ledger.find(chat.last.receipts[0])
    process.kill()
    wait_until(lambda: services.manager.status.state == "crashed")
    assert f"{folder} is no longer there" in chat.answer()[1]
    moved.rename(folder)
    assert chat.answer() == ("qqqqq", None)


def test_deleting_a_model_in_mid_reply_keeps_the_text_and_frees_the_files(
    services, chat, gguf, monkeypatch
):
    monkeypatch.setattr(prefix_keeper, "LAST_WRITE_SECONDS", 0)
    services.own_models.folder.mkdir(parents=True)
    shutil.copy(gguf, path := services.own_models.folder / gguf.name)
    process = load(services, path)
    chat.send("time.sleep(600)")
    wait_until(lambda: chat.last.content == "qqq")
    services.delete_model(path)
    assert chat.ending() == ("qqq", "The model was unloaded.")
    assert (process.is_running(), path.exists()) == (False, False)
    assert chat.answer() == ("", NO_MODEL)


def test_a_model_loads_though_nothing_about_it_can_be_saved(services, gguf):
    services.database.run("PRAGMA query_only = ON")
    assert load(services, gguf).is_running()
