"""Reading ahead, from a stored chat to the scripted engine's cache."""

import json
from dataclasses import replace

import pytest

from loaders.protocol import UNTYPED
from modules.chat import ahead
from modules.chat.chats import Attachment, Setup
from modules.ui.frame.drawer import Drawer
from modules.ui.frame.regions import View
from tests.support.casts import book, entry
from tests.support.extensions import write_extension
from tests.support.product import wait_until
from tests.support.scripted_api import scripted_api
from tests.support.stage import add_chat

TALK = ["One? " * 40, "First. " * 40]
AFTER = len("\nassistant\n") + 2  # what the template puts after the newest message
LOG = """
from pathlib import Path
def log(word):
    with Path(__file__).with_name("log").open("a") as file:
        print(word, file=file)
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    (data / "presets").mkdir()
    (data / "presets/Balanced.yaml").write_text("temperature: 0\nmax_tokens: 8")
    with scripted_api(data) as api:
        yield api


@pytest.fixture
def api(served, monkeypatch):
    monkeypatch.setattr(ahead, "PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(ahead, "WATCH_SECONDS", 0.001)
    served.use()
    served.services.ahead.turn(True)
    return served


@pytest.fixture
def chat(api):
    return add_chat(api.services.store, TALK)


def last_of(api, chat):
    return api.services.archive.chat(chat).leaf_id if chat else None


def expect(api, chat, files=()):
    return api.services.ahead.expect(chat, last_of(api, chat), files)


def send(api, chat, text, files=()):
    """Gives how many tokens the user had to wait for."""
    conversations = api.services.conversations
    chat = conversations.send(chat, last_of(api, chat), text, files)
    wait_until(lambda: not conversations.is_replying(chat))
    details = conversations.messages(chat, 1)[0].details
    return details["prompt_tokens"] - details["cached_tokens"]


def begin_reading(api, chat):
    api.may_step.clear()
    thread = expect(api, chat)
    wait_until(lambda: api.requests)
    return thread


@pytest.fixture
def extend(api, tmp_path, request):
    def add(manifest=None, **parts):
        extensions, name = api.services.extensions, tmp_path.name.lower()
        parts = {part: LOG + code for part, code in parts.items()}
        folder = write_extension(extensions.folder / name, manifest, **parts)
        (folder / "log").touch()
        extensions.reload()
        extensions.enable(name, True)
        request.addfinalizer(lambda: extensions.enable(name, False))
        return lambda: (folder / "log").read_text().split()

    return add


@pytest.mark.parametrize("files", [(), (Attachment("a.txt", "Words. " * 50),)])
def test_only_what_is_typed_is_left_to_read(api, chat, files):
    for each in (chat, ""):
        expect(api, each, files).join()
        assert send(api, each, "Two?", files) == len("Two?") + AFTER


def test_a_file_that_is_not_yet_sent_is_no_part_of_the_chats_cache_on_disk(api, chat):
    for files in ((), (Attachment("notes.txt", "Secret."),)):
        expect(api, chat, files).join()
    assert [request.owner for request in api.requests] == [chat, ""]


def test_it_leaves_no_trace(api, chat):
    stored, resident = api.services.store.revision, api.site.manager._roster.own
    used_at = resident.used_at
    expect(api, chat).join()
    assert api.engine.forwards
    assert (api.services.store.revision, resident.used_at) == (stored, used_at)


def test_only_a_saved_chat_owns_its_cache_and_no_receipt_says_so(api, chat):
    temporary = api.services.archive.create(is_temporary=True)
    for each in (chat, temporary):
        expect(api, each).join()
        send(api, each, "Two?")
    api.chat(max_tokens=1)
    assert [each.owner for each in api.requests] == [chat, chat, "", "", ""]
    (receipt,) = api.services.conversations.messages(chat, 1)[0].receipts
    assert api.services.ledger.find(receipt).texts.request.owner == ""


def test_chats_that_are_only_passed_are_not_read(api, chat, monkeypatch):
    with monkeypatch.context() as slow:
        slow.setattr(ahead, "PAUSE_SECONDS", 600)
        passed = [expect(api, add_chat(api.services.store, TALK)) for _ in range(9)]
    for thread in [*passed, expect(api, chat)]:
        thread.join()
    assert [each.owner for each in api.requests] == [chat]


@pytest.mark.parametrize(
    "change",
    [
        lambda services, chat: services.ahead.expect("gone", None),
        lambda services, chat: services.ahead.turn(False),
        lambda services, chat: services.conversations.delete(chat),
        lambda services, chat: services.conversations.remove(
            chat, *[services.archive.chat(chat).leaf_id] * 2
        ),
    ],
    ids=["superseded", "turned off", "deleted", "moved on"],
)
def test_one_that_is_no_longer_wanted_is_cancelled(api, chat, change):
    thread = begin_reading(api, chat)
    change(api.services, chat)
    thread.join()
    wait_until(lambda: api.endings)
    assert [each.finish_reason for each in api.endings] == ["cancelled"]


def test_it_gives_way_to_other_work_and_then_goes_on(api, chat):
    thread = begin_reading(api, chat)
    backend = api.site.begin_reply()
    wait_until(lambda: api.endings)
    backend.replies.clear()
    api.may_step.set()
    thread.join()
    assert [each.finish_reason for each in api.endings] == ["cancelled", "length"]


def test_a_server_is_sent_nothing(api, chat):
    backend = api.site.manager.own.backend
    backend.capabilities = replace(backend.capabilities, vocabulary_size=0)
    expect(api, chat).join()
    assert api.requests == []


def test_a_model_that_has_idled_out_stays_out(tmp_path):
    with scripted_api(tmp_path) as api:
        api.site.manager.idle_seconds = 0
        wait_until(lambda: api.site.manager.status.state == "idle")
        expect(api, add_chat(api.services.store, TALK)).join()
        assert (api.site.loads, api.requests) == (["scripted"], [])


def hooks(*names):
    return "".join(f"@hook\ndef {name}():\n    log({name!r})\n" for name in names)


def test_only_the_hooks_that_decide_about_the_cache_run(api, chat, extend):
    app = hooks("change_sampling", "change_input", "change_prefill", "change_output")
    worker = hooks("logits_processor", "samplers", "stop_condition", "token_observer")
    log = extend(app=app, worker=worker + hooks("cache_used", "pin_prefix"))
    expect(api, chat).join()
    assert log() == ["pin_prefix"]
    assert send(api, chat, "Two?") == len("Two?") + AFTER
    assert len(set(log())) == 10


@pytest.mark.parametrize("hook", ["change_history", "contribute_prompt"])
def test_nothing_is_read_if_an_extension_that_shapes_the_prompt_may_not_be_asked(
    api, chat, extend, hook
):
    log = extend(app=hooks(hook))
    expect(api, chat).join()
    assert (log(), api.requests) == ([], [])
    (title,) = api.services.ahead.obstacles
    assert f"Nothing is read ahead while {title} is on" in Drawer(api.services).draw(View(chat))[0]


def test_an_extension_may_agree_to_be_asked_and_its_failure_is_not_shown(api, chat, extend):
    code = "@hook\ndef contribute_prompt(turn):\n    log(turn.is_ahead)\n    1 / 0\n"
    log, changes = extend("runs_ahead: true", app=code), api.services.extensions.changes
    expect(api, chat).join()
    assert (log(), api.services.extensions.changes) == (["True"], changes)
    assert api.requests[0].messages[-1].content == UNTYPED


def test_a_character_with_lore_is_read_up_to_the_lore(api):
    card = {"name": "Ivo", "description": "A sailor. It is {{time}}. He is old."}
    card["character_book"] = book(entry("The ship leaks.", "ship"))
    data = json.dumps({"spec": "chara_card_v2", "data": card}).encode()
    imported = api.services.gallery.import_file(data, "ivo.json")
    chat = add_chat(api.services.store, TALK, setup=Setup(character=imported.id))
    expect(api, chat).join()
    unread = send(api, chat, "The ship?")
    prompt = api.services.store.prompt(last_of(api, chat))
    tokens = api.engine.encode(prompt)[-unread:]
    assert b"".join(map(api.engine.token_bytes, tokens)).startswith(b"[Background")
