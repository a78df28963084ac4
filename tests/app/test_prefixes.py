"""The prefix cache through chats, on real workers with the tiny model."""

import json
import zipfile
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import psutil
import pytest

from loaders import prefix_files
from loaders.errors import LoadstoneError
from loaders.protocol import Generate, Message, Tended, WriteCaches
from loaders.sampling import Sampling
from modules.chat.ask import Ask
from modules.cli.main import main
from modules.evaluation.batch.settings import changes
from modules.pinning.describing import describe_plan
from modules.planning.probe import probe_hardware
from modules.receipts.making import describe_load
from modules.receipts.options import options_for
from modules.services import Services
from modules.serving import prefix_cache, prefix_keeper
from modules.serving.backend import Events
from tests.support.chats import erase_chat
from tests.support.moving import backup_of
from tests.support.product import wait_until

PLAN = {"loader": "llama.cpp", "threads": 1, "ctx_size": 1024}


def story(word):
    return f"{word} kept the lamp burning. " * 36


@pytest.fixture
def app(services, tiny_llama, monkeypatch):
    start = services.replies.start
    briefly = {"max_tokens": 4, "ban_eos_token": True}
    monkeypatch.setattr(
        type(services.replies),
        "start",
        lambda _, ask, **options: start(replace(ask, values=briefly), **options),
    )
    services.manager.load(services.library.at(tiny_llama), PLAN)
    return services


def say(app, text, chat_id=None):
    """Returns the chat, and whether nearly all of the prompt came from a cache."""
    last = app.archive.chat(chat_id).leaf_id if chat_id else None
    chat_id = app.conversations.send(chat_id, last, text)
    wait_until(lambda: not app.conversations.is_replying(chat_id))
    details = app.conversations.messages(chat_id, 1)[0].details
    return chat_id, details["prompt_tokens"] - details["cached_tokens"] < 60


def files(app, chat_id=None):
    return prefix_files.files_of(app.prefixes.folder, chat_id)


def reload(app, **options):
    model = app.manager.own.model
    app.manager.unload()
    app.manager.load(model, PLAN | options)


def test_a_saved_chat_outlives_its_worker_and_nothing_else_is_written(app, monkeypatch):
    monkeypatch.setattr(prefix_keeper, "QUIET_SECONDS", 0.05)
    killed, is_warm = say(app, story("Ann"))
    assert not is_warm
    wait_until(lambda: [path.suffix for path in files(app, killed)] == [".cache"])
    psutil.Process(app.manager.own.backend.pid).kill()
    wait_until(lambda: app.manager.status.state == "crashed")
    monkeypatch.setattr(prefix_keeper, "QUIET_SECONDS", 3600)
    assert say(app, "And?", killed)[1]

    unloaded, _ = say(app, story("Bob"))
    temporary, _ = say(app, story("Cat"), app.archive.create(is_temporary=True))
    for source in ("api", "run", "batch"):
        list(app.replies.start(Ask(source, (Message("user", story(source)),))))
    assert say(app, "And?", temporary)[1]
    assert not files(app, unloaded)
    reload(app, speculation="off")
    assert sorted(files(app)) == sorted([*files(app, killed), *files(app, unloaded)])
    assert say(app, "And?", unloaded)[1]

    (receipt_id,) = app.store.branch(unloaded, 1)[0].receipts
    receipt = app.ledger.find(receipt_id)
    assert (receipt.making["plan"]["speculation"], receipt.texts.request.owner) == ("off", "")
    backup = zipfile.ZipFile(BytesIO(backup_of(app)))
    assert [name for name in backup.namelist() if not name.endswith(".json")] == []

    reload(app, cache_type="q8")
    assert not say(app, "And?", unloaded)[1]
    app.manager.unload()
    assert len(files(app, unloaded)) == 2
    app.conversations.delete(unloaded)
    assert files(app) == files(app, killed) != []
    last = app.store.branch(killed, 1)[0].id
    app.conversations.remove(killed, last, last)
    assert files(app) == []


def test_deleting_and_the_budget_reach_a_loaded_model(app, monkeypatch):
    deleted, kept = (say(app, story(name))[0] for name in ("Ann", "Bob"))
    app.conversations.delete(deleted)
    assert not say(app, story("Ann"), app.archive.create(is_temporary=True))[1]
    gone, _ = say(app, story("Cat"))
    erase_chat(app.store, gone)  # as another Loadstone might
    app.prefixes.shed()
    assert files(app) == files(app, kept) != []

    monkeypatch.setattr(prefix_cache, "REVIEW_SECONDS", 0)
    first, _ = say(app, story("Dan"))
    say(app, story("Eve"))
    app.prefixes.set_budget(0)
    assert not say(app, "And?", first)[1]
    app.manager.unload()
    assert files(app) == []


def test_a_database_that_fails_keeps_no_worker_alive(app, monkeypatch):
    def fail(_):
        raise LoadstoneError("The database is locked.")

    say(app, "Hello.")
    pid = app.manager.own.backend.pid
    monkeypatch.setattr(app.store, "chat", fail)
    app.manager.unload()
    assert not psutil.pid_exists(pid)


def test_a_chat_that_has_settled_is_written_whole_and_a_reply_never_waits_for_the_disk(monkeypatch):
    def tend(request):
        asked.append(request)
        (events := Events(lambda: None)).put(Tended())
        return events

    monkeypatch.setattr(prefix_keeper, "QUIET_SECONDS", 3600)
    monkeypatch.setattr(prefix_keeper, "SETTLED_SECONDS", 0)
    asked, worker = [], SimpleNamespace(tend=tend, busy=True)
    keeper = prefix_keeper.PrefixKeeper(worker, "key", lambda _: True)
    keeper.follow("chat", tend(None))
    wait_until(lambda: len(asked) == 2)
    keeper.flush()
    keeper.flush(closes=True)
    assert asked[1:] == [WriteCaches(("chat",), last, True) for last in (False, False, True)]


def test_a_private_or_deterministic_worker_keeps_nothing(services, tiny_llama):
    model, messages = services.library.at(tiny_llama), (Message("user", story("Ann")),)
    request = Generate(messages, Sampling(max_tokens=1), owner=services.archive.create())
    with services.manager.private(model, PLAN) as loaded:
        assert list(loaded.backend.generate(request))[-1].prompt_tokens > 200
    list(services.manager.load(model, PLAN | {"deterministic": True}).backend.generate(request))
    services.manager.unload()
    assert files(services) == []


def test_speculation_comes_back_for_a_replay_and_binds_no_lock_or_job(services, tiny_llama):
    model, here = services.library.at(tiny_llama), probe_hardware()

    def described(options):
        plan = services.advisor.advise(model, options, here).loadable()[0]
        return describe_load(model, plan, None, here)

    usual, off = described(PLAN), described(PLAN | {"speculation": "off"})
    assert [described(options_for(each, services.specs)) for each in (usual, off)] == [usual, off]
    forbidding, (tolerated,) = changes(usual, off)
    assert (forbidding, str(tolerated)) == ([], 'plan.speculation was "auto", and is now "off"')
    assert describe_plan(usual) == describe_plan(off)


def test_the_command_shows_and_limits_it_and_a_lost_chats_file_is_swept(tmp_path, capsys):
    def run(*arguments):
        assert main(["prefixes", *arguments, "--json", "--data-dir", str(tmp_path)]) == 0
        return json.loads(capsys.readouterr().out)

    services = Services(tmp_path)
    services.prefixes.folder.mkdir()
    for owner in (services.archive.create(), "lost"):
        (services.prefixes.folder / f"{prefix_files.stem_of(owner)}-k.cache").write_bytes(b"123")
    assert run() == {"budget_bytes": 8 * 2**30, "size_bytes": 6}
    services.archive.purge()
    assert run("--budget", "0.5") == {"budget_bytes": 2**29, "size_bytes": 3}
    assert run("clear")["size_bytes"] == 0
    assert main(["prefixes", "--budget", "-1", "--data-dir", str(tmp_path)]) == 2
