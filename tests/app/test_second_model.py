"""A second model beside the user's own, or in turn with it. Real workers, on tiny models."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Message, Threads
from modules.chat.ask import Ask
from modules.progress import Cancelled
from modules.services import Services
from modules.serving import pool, room
from tests.app.test_manager import text_of
from tests.support.engines import open_engine, repacked
from tests.support.processes import workers
from tests.support.product import wait_until
from tests.support.scripted import Bench, ScriptedEngine

OPTIONS = {"threads": 1, "ctx_size": 300}


@pytest.fixture(scope="module")
def shared(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    gguf = repacked(tiny_llama, tmp_path_factory.mktemp("repacked"))
    for name in ("own", "rival", "third"):
        shutil.copy(gguf, folder / f"{name}.gguf")
    (folder / "broken.gguf").write_bytes(gguf.read_bytes().replace(b"llama", b"novel", 1))
    services = Services(tmp_path_factory.mktemp("data"), [folder])
    services.manager.start_up_options = {"threads": 1}
    yield services
    services.manager.unload()


@pytest.fixture
def app(shared, monkeypatch):
    for name in ("rival", "third"):
        shared.manager.release(shared.library.named(name).path)
    if not shared.manager.own:
        shared.manager.load(shared.library.named("own"), OPTIONS)
    monkeypatch.setattr(shared.manager, "on_loaded", (remembered := []).append)
    yield shared
    assert {each.model.name for each in remembered} <= {"own"}


@pytest.fixture
def crowded(app, monkeypatch):
    """The loaded model leaves no memory for another."""
    monkeypatch.setattr(room.Claim, "of", lambda _: room.Claim({}, 0, 2**30))
    return app


def ask(app, beside=None, is_abandoned=lambda: False):
    values = {"temperature": 0, "max_tokens": 5}
    asked = Ask("chat", (Message("user", "Hi"),), values=values, beside=beside)
    return app.replies.start(asked, is_abandoned=is_abandoned)


def has_come_back(app):
    status = app.manager.status
    return status.state == "ready" and status.model.name == "own"


def test_one_that_fits_answers_at_once_and_stays(app):
    assert ask(app, "own").loaded is app.manager.own
    (own,) = workers()
    own.suspend()
    first, second = ask(app), ask(app, "rival")
    text = text_of(second)
    own.resume()
    assert text_of(first) == text != ""
    assert text_of(again := ask(app, "rival")) == text
    assert again.loaded.backend is second.loaded.backend

    assert text_of(third := ask(app, "third")) == text
    assert (third.loaded.model.name, len(workers()), has_come_back(app)) == ("third", 3, True)


def test_its_crash_is_reported_and_it_leaves_when_memory_is_needed(app, monkeypatch):
    (own,) = workers()
    text_of(ask(app, "rival"))
    (guest,) = set(workers()) - {own}
    guest.kill()
    wait_until(lambda: len(app.manager.statuses) == 1)
    assert "stopped unexpectedly" in ask(app, "rival").loaded.warnings[-1]
    monkeypatch.setattr(pool, "measure_ram", lambda: (8000, 10))
    wait_until(lambda: workers() == [own])


def test_a_new_count_of_threads_reaches_either_kind_of_engine(shared):
    import llama_cpp
    import torch

    bench = Bench(open_engine("llama.cpp", shared.library.named("own").path, threads=2))
    bench.service.handle(0, Threads(1))
    assert llama_cpp.llama_n_threads(bench.engine._context) == 1
    for count in (2, 1):
        Bench(ScriptedEngine()).service.handle(0, Threads(count))
        assert torch.get_num_threads() == count


def test_one_that_does_not_fit_answers_in_turn_and_the_users_own_comes_back(crowded):
    (own,) = workers()
    own.suspend()
    first = ask(crowded)
    second = ThreadPoolExecutor(1).submit(ask, crowded, "rival")
    wait_until(lambda: "Waiting for own" in str([s.progress for s in crowded.manager.statuses]))
    own.resume()
    assert text_of(first) == text_of(second.result())
    assert second.result().loaded.model.name == "rival"
    assert not own.is_running()
    text_of(after := ask(crowded))
    assert (after.loaded.model.name, after.loaded.options, len(workers())) == ("own", OPTIONS, 1)


@pytest.mark.parametrize("memory", ["app", "crowded"])
def test_stop_ends_the_wait_and_the_load(memory, request):
    app = request.getfixturevalue(memory)
    (own,) = workers()
    if memory == "crowded":
        own.suspend()
        first = ask(app)
        with pytest.raises(Cancelled):
            ask(app, "rival", lambda: True)
        own.resume()
        assert text_of(first)

    def is_loading():
        rivals = set(workers()) - {own}
        return [each.suspend() for each in rivals]

    with pytest.raises(Cancelled):
        ask(app, "rival", is_loading)
    wait_until(lambda: has_come_back(app) and len(workers()) == 1)
    assert text_of(ask(app))


@pytest.mark.parametrize("memory", ["app", "crowded"])
def test_one_that_cannot_load_fails_only_its_own_answer(memory, request):
    app = request.getfixturevalue(memory)
    first = ask(app)
    for name, cause in (("absent", "no longer in the library"), ("broken", "novel")):
        with pytest.raises(LoadstoneError, match=cause):
            ask(app, name)
    wait_until(lambda: has_come_back(app))
    assert text_of(first) == text_of(ask(app))
    assert len(workers()) == 1


def test_unloading_during_a_visit_brings_nothing_back(crowded):
    ask(crowded, "rival")
    crowded.manager.unload()
    with pytest.raises(LoadstoneError, match="No model is loaded"):
        ask(crowded)
    assert workers() == []
