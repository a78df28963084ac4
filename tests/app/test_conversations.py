import pytest

from loaders.errors import LoadstoneError
from loaders.protocol import Delta, Failure
from modules.chat import writer as module
from modules.chat.chats import Setup
from tests.support.chats import App, done
from tests.support.extensions import write_extension
from tests.support.product import wait_until


@pytest.fixture
def app(tmp_path):
    return App(tmp_path / "db")


def test_a_reply_lands_in_its_own_chat(app):
    slow, events = app.send("A")
    other = app.turn("B", "b")
    app.end(slow, events, Delta("a"), done())
    assert (app.texts(slow), app.texts(other)) == (["A", "a"], ["B", "b"])


def test_a_stale_page_cannot_write(app):
    chat_id = app.turn("1", "a")
    stale = app.last(chat_id).id
    app.turn("2", "b", chat_id)
    with pytest.raises(LoadstoneError, match="another window"):
        app.chats.send(chat_id, stale, "3")
    with pytest.raises(LoadstoneError, match="another window"):
        app.chats.regenerate(chat_id, stale)
    assert app.texts(chat_id) == ["1", "a", "2", "b"]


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


def test_a_running_reply_is_saved_and_marked_as_cut_after_a_kill(app, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SAVE_SECONDS", 0)
    chat_id, events = app.send("1")
    events.put(Delta("so far"))
    wait_until(lambda: app.texts(chat_id) == ["1", "so far"])
    assert "before this reply was finished" in App(tmp_path / "db").last(chat_id).details["error"]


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
