"""A real llama-server, launched, watched and stopped as vLLM and SGLang are."""

import logging
import shutil
import signal
import sys
import sysconfig
from contextlib import suppress

import httpx2
import psutil
import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Done, Generate, Message, Progress
from loaders.sampling import Sampling
from modules.paths import ROOT
from modules.progress import Cancelled
from modules.serving.launcher import NEAR_RANDOM
from modules.serving.servers import backend
from modules.serving.servers.backend import HUNG
from modules.ui.panel import macros
from tests.support.engines import repacked
from tests.support.product import Server, wait_until
from tests.support.tiny import tiny_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="as vLLM and SGLang are")

EXTENSION = ROOT / "tests/support/servers/extension"
OPTIONS = {"loader": "served", "threads": 1, "ctx_size": 2048}
ENDLESS = Generate((), Sampling(ban_eos_token=True), text="One day")


@pytest.fixture(scope="module")
def gguf(tiny_llama, tmp_path_factory):
    return repacked(tiny_llama, tmp_path_factory.mktemp("served"))


@pytest.fixture(autouse=True)
def family(monkeypatch, tmp_path):
    """Every living process that this test's servers have started, wherever it has gone."""
    monkeypatch.setenv("SERVED_PACKAGES", sysconfig.get_path("platlib"))
    monkeypatch.setenv("SERVED_BY", str(tmp_path))

    def is_ours(process):
        with suppress(psutil.Error):
            variables = process.environ()
            return variables.get("SERVED_BY") == str(tmp_path) and "DO_NOT_TRACK" in variables

    monkeypatch.delenv("DO_NOT_TRACK", raising=False)
    return lambda: list(filter(is_ours, psutil.process_iter()))


@pytest.fixture
def load(services, gguf):
    shutil.copytree(EXTENSION, services.extensions.folder / "served")
    services.extensions.reload()
    services.extensions.enable("served", True)

    def load(path=gguf, report=None):
        return services.manager.load(services.library.at(path), OPTIONS, report)

    return load


def server_in(processes):
    return next(each for each in processes if each.net_connections())


def test_it_is_launched_on_loopback_with_a_hidden_key_and_streams(load, services, family, caplog):
    caplog.set_level(logging.DEBUG, "loadstone.server")
    stages = []
    loaded = load(report=stages.append)
    assert Progress("Checking its output") in stages
    assert (loaded.warnings, loaded.backend.capabilities.slots) == ((), 2)
    assert loaded.backend.own_ram > 2**20
    assert "worker hooks do not run on it" in " ".join(loaded.plan.reasons)

    chat = Generate((Message("user", "Hi"),), Sampling(max_tokens=9, ban_eos_token=True))
    *events, done = loaded.backend.generate(chat)
    assert (done.finish_reason, done.completion_tokens) == ("length", 9)
    assert sum(isinstance(event, Delta) for event in events) > 1

    processes, key = family(), loaded.backend._key
    assert len(processes) == 4  # the keeper, the server, its child and a daemon
    (address,) = (c.laddr for c in server_in(processes).net_connections() if c.status == "LISTEN")
    assert address.ip == "127.0.0.1"
    keyless = httpx2.post(f"http://127.0.0.1:{address.port}/v1/completions", trust_env=False)
    assert keyless.status_code == 401
    assert key not in str([each.cmdline() for each in processes]) + caplog.text
    assert "its key is KEY" in caplog.text

    reply = loaded.backend.generate(ENDLESS)
    for event in reply:
        if isinstance(event, Delta):
            reply.cancel()
    assert isinstance(event, Done)
    assert event.finish_reason == "cancelled"

    services.manager.unload()
    assert family() == []


def test_a_death_in_mid_reply_is_our_crash_message_and_leaves_nothing(load, services, family):
    loaded = load()
    server, reply = server_in(family()), iter(loaded.backend.generate(ENDLESS))
    next(event for event in reply if isinstance(event, Delta))
    server.send_signal(signal.SIGSEGV)
    with pytest.raises(LoadstoneError, match=r"unexpectedly \(Segmentation fault\)") as caught:
        list(reply)
    assert caught.value.code == "worker_crashed"
    assert services.manager.status.state == "crashed"
    assert family() == []


def test_a_server_that_hangs_is_stopped(load, services, family, monkeypatch):
    monkeypatch.setattr(backend, "HEALTH_SECONDS", 0.05)
    monkeypatch.setattr(backend, "ANSWER_SECONDS", 1)
    loaded = load()
    server_in(family()).suspend()
    with pytest.raises(LoadstoneError, match=HUNG):
        list(loaded.backend.generate(ENDLESS))
    wait_until(lambda: not family())


def test_a_failed_start_gives_the_cause_from_far_up_its_log(load, family, monkeypatch):
    mishap = "print('(Core pid=7) ValueError: no such rope' + '\\nunwinding' * 50); sys.exit(3)"
    monkeypatch.setenv("SERVED_MISHAP", mishap)
    with pytest.raises(LoadstoneError, match=r"exit status 3.*\nValueError: no such rope\n"):
        load()
    assert family() == []


def test_loading_shows_the_logs_progress_and_can_be_cancelled(load, services, family, monkeypatch):
    monkeypatch.setenv("SERVED_MISHAP", "print(); threading.Event().wait()")
    shown = []

    def report(progress):
        if (progress.stage, progress.fraction) == ("Loading the weights", 0.4):
            shown.append(macros("parts").progress(progress))
            services.manager.cancel_load()

    with pytest.raises(Cancelled):
        load(report=report)
    assert "On node 2, run:" in shown[0]
    assert "join &#39;&lt;b&gt;&#39;" in shown[0]
    wait_until(lambda: not family())


def test_a_model_that_writes_nonsense_is_flagged(load, tmp_path):
    assert load(repacked(tiny_model(tmp_path / "random"), tmp_path)).warnings == (NEAR_RANDOM,)


def test_nothing_outlives_an_app_that_is_killed_outright(gguf, family, tmp_path):
    folder = shutil.copytree(EXTENSION, tmp_path / "served")
    flags = "--no-ui", "--model", gguf, "--extensions", folder, "--loader", "served"
    with Server(*flags, data=tmp_path / "data") as app:
        wait_until(lambda: app.http.get("/health").status_code == 200)
        assert app.chat("Hi", max_tokens=3).json()["choices"][0]["finish_reason"]
        assert len(family()) == 4
        app.process.kill()
        wait_until(lambda: not family())
