import random

import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Failure
from modules.chat import saver
from modules.chat.chats import Setup
from modules.chat.exporting import as_markdown
from modules.services import Services
from modules.ui.conversation.frames import Frames, Sight
from tests.support.chats import App, done, full_disk
from tests.support.extensions import write_extension
from tests.support.product import wait_until

LONG = "word " * 20_000


@pytest.fixture
def app(tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "SAVE_SECONDS", 0.02)
    return App(tmp_path / "db")


@pytest.mark.known_fault("opening another chat during a reply overwrites it")
def test_a_reply_lands_in_its_own_chat(app):
    slow, events = app.send("A")
    other = app.turn("B", "b")
    app.end(slow, events, Delta("a"), done())
    assert (app.texts(slow), app.texts(other)) == (["A", "a"], ["B", "b"])


@pytest.mark.known_fault("a tab left open over a restart overwrites the saved chat")
def test_a_stale_page_cannot_write(app, tmp_path):
    chat_id = app.turn("2", "b", app.turn("1", "a"))
    stale = app.last(chat_id).id
    app.turn("3", "c", chat_id)
    app = App(tmp_path / "db")
    with pytest.raises(LoadstoneError, match="another window"):
        app.chats.send(chat_id, stale, "4")
    with pytest.raises(LoadstoneError, match="another window"):
        app.chats.regenerate(chat_id, stale)
    assert app.texts(app.turn("4", "d", chat_id)) == [*"1a2b3c4d"]


def test_regenerating_sends_the_chat_without_its_last_reply(app):
    chat_id = app.turn("2", "b", app.turn("1", "a"))
    app.chats.regenerate(chat_id, app.last(chat_id).id)
    request, events = app.started.get(timeout=10)
    app.end(chat_id, events, Delta("c"), done())
    assert [message.content for message in request.messages] == ["1", "a", "2"]
    assert app.texts(chat_id) == ["1", "a", "2", "c"]


def test_a_stopped_reply_keeps_its_text(app):
    chat_id, events = app.send("1")
    events.put(Delta("so far"))
    wait_until(lambda: app.last(chat_id).content)
    app.chats.stop(chat_id)
    app.end(chat_id, events)
    assert app.texts(chat_id) == ["1", "so far"]
    assert app.last(chat_id).details["finish_reason"] == "cancelled"


def test_a_failed_reply_keeps_its_text_and_the_cause(app):
    chat_id, events = app.send("1")
    app.end(chat_id, events, Delta("so far"), Failure("It crashed.", "worker_crashed"))
    last = app.last(chat_id)
    assert (last.content, last.status, last.details["error"]) == ("so far", "failed", "It crashed.")


def test_a_reply_is_saved_though_it_pauses_and_is_marked_as_cut_after_a_kill(app, tmp_path):
    chat_id, events = app.send("1")
    events.put(Delta("so far"))
    wait_until(lambda: app.texts(chat_id) == ["1", "so far"])
    assert "before this reply was finished" in App(tmp_path / "db").last(chat_id).details["error"]
    assert b"so far\n\n*This reply was not finished" in as_markdown(
        app.store.whole(app.store.chat(chat_id))
    )


def test_a_full_disk_is_shown_on_a_running_reply_until_saving_resumes(app, tmp_path):
    page, (chat_id, events) = Services(tmp_path), app.send("1")
    page.conversations = app.chats
    frames = iter(Frames(page, Sight(chat_id)))
    next(frames)
    with full_disk(app.store):
        events.put(Delta(LONG))
        wait_until(lambda: app.last(chat_id).details.get("warnings"))
        assert "This text is not saved yet" in str(next(frames))
        assert (app.texts(chat_id), app.chats.is_replying(chat_id)) == (["1", ""], True)
    wait_until(lambda: not app.last(chat_id).details.get("warnings"))
    assert app.texts(chat_id) == ["1", LONG]
    app.end(chat_id, events, done())


def test_a_reply_that_ends_on_a_full_disk_waits_for_room_with_its_prompt_and_receipt(app):
    (chat_id, events), prompt = app.send("1"), random.Random(0).randbytes(20_000).hex()
    with full_disk(app.store):
        app.end(chat_id, events, Accepted(1, 0, prompt), Delta(LONG), done())
        last = app.last(chat_id)
        assert (last.content, last.status) == (LONG, "complete")
        assert "full" in last.details["warnings"][-1]
        with pytest.raises(LoadstoneError, match="not saved yet"):
            app.chats.go_on(chat_id, last.id)
    wait_until(lambda: not app.chats.writer.unsaved())
    saved = app.store.message(chat_id, last.id)
    assert (saved.content, saved.status, saved.details["warnings"]) == (LONG, "complete", [])
    assert app.store.prompt(last.id) == prompt
    assert app.store.receipts.find(saved.receipts[0])


def test_a_message_whose_commit_fails_starts_no_reply(app):
    """A real disk is found to be full only then, and the reply's id would go to another message."""
    last = app.last(chat_id := app.turn("1", "a")).id
    app.store.run("CREATE TABLE snag (id REFERENCES chats DEFERRABLE INITIALLY DEFERRED)")
    app.store.run(
        "CREATE TRIGGER t AFTER INSERT ON messages BEGIN INSERT INTO snag VALUES (0); END"
    )
    with pytest.raises(LoadstoneError, match="FOREIGN KEY"):
        app.chats.send(chat_id, last, "2")
    assert (app.chats.is_replying(chat_id), app.texts(chat_id)) == (False, ["1", "a"])


@pytest.mark.known_fault("a failed read is taken for a new chat and saved over the real one")
def test_a_failed_read_writes_nothing(app, monkeypatch):
    last = app.last(chat_id := app.turn("1", "a")).id

    def fail(_):
        raise OSError("Input/output error")

    with monkeypatch.context() as patch:
        patch.setattr(app.store, "chat", fail)
        with pytest.raises(LoadstoneError, match="Input/output error"):
            app.chats.send(chat_id, last, "2")
    assert (len(app.store.chats()), app.texts(chat_id)) == (1, ["1", "a"])


TRANSLATOR = """
    @hook
    def change_input(text):
        return Input(f"{text} in English", f"{text} as shown")

    @hook
    def change_output(text):
        return f"{text} in French"
"""
GREETER = """
    @hook
    def characters():
        return [Card({"name": "Ivo", "first_mes": "Hello {{user}}", "alternate_greetings": ["Yo"]})]
"""


def with_extension(tmp_path, code):
    return App(tmp_path / "db", [str(write_extension(tmp_path / "mine", app=code))])


def test_the_model_reads_its_own_side_of_a_changed_chat(tmp_path):
    app = with_extension(tmp_path, TRANSLATOR)
    chat_id = app.turn("2", "b", app.turn("1", "a"))
    app.chats.regenerate(chat_id, app.last(chat_id).id)
    request, events = app.started.get(timeout=10)
    app.end(chat_id, events, Delta("c"), done())
    assert [each.content for each in request.messages] == ["1 in English", "a", "2 in English"]
    assert app.texts(chat_id) == ["1 as shown", "a in French", "2 as shown", "c in French"]
    assert app.store.branch(chat_id)[0].details["typed"] == "1"


def test_a_chat_opens_with_the_greeting_that_was_chosen(tmp_path):
    app = with_extension(tmp_path, GREETER)
    chat_id = app.chats.start(None, "Ivo")
    first, second = app.store.children(chat_id, None)
    assert app.texts(chat_id) == ["Hello User"]
    app.chats.choose(chat_id, first, second)
    app.turn("Hi", "a", chat_id)
    assert (app.store.chat(chat_id).title, app.texts(chat_id)) == ("Ivo: Hi", ["Yo", "Hi", "a"])


def test_only_an_unused_chat_is_started_again(tmp_path):
    app = with_extension(tmp_path, GREETER)
    used = app.turn("1", "a")
    app.chats.set_up(used, Setup("Ivo"))
    unused = app.chats.start(used, "Ivo")
    assert app.chats.set_up(unused, Setup()) == unused != used
    assert (app.texts(used), app.texts(unused)) == (["1", "a"], [])
    assert app.store.chat(used).setup == Setup("Ivo")


def test_a_new_character_replaces_greetings_and_nothing_that_was_written(tmp_path):
    app = with_extension(tmp_path, GREETER)
    orphan = app.turn("1", "a")
    app.chats.remove(orphan, app.last(orphan).id, app.last(orphan).parent_id)
    app.chats.set_up(orphan, Setup("Ivo"))
    assert app.texts(orphan) == ["a"]

    edited = app.chats.start(None, "Ivo")
    first = app.last(edited).id
    app.chats.edit(edited, first, first, "Mine", answer=False)
    mine = app.last(edited).id
    app.chats.choose(edited, mine, first)
    app.chats.set_up(edited, Setup())
    assert app.store.message(edited, mine).content == "Mine"


@pytest.mark.parametrize(("character", "title"), [(None, "2"), ("Ivo", "Ivo: 2")])
def test_a_first_question_that_is_taken_back_is_gone_from_the_title(tmp_path, character, title):
    app = with_extension(tmp_path, GREETER)
    chat_id = app.turn("1", "a", app.chats.set_up(None, Setup(character)))
    for _ in range(2):
        app.chats.remove(chat_id, app.last(chat_id).id, app.last(chat_id).id)
    assert app.store.chat(app.turn("2", "b", chat_id)).title == title
