import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loaders.errors import LoadstoneError
from loaders.protocol import Accepted, Delta, Failure
from modules.chat.chats import Attachment, Chat, Setup, StoredMessage, WholeChat
from modules.chat.exporting import as_markdown
from modules.chat.titles import LENGTH, title_for
from modules.storage import migrations
from tests.support.chats import App, done
from tests.support.damage import damaged_bytes


@pytest.fixture
def app(tmp_path):
    return App(tmp_path / "db")


@pytest.fixture
def chat(app):
    return app.turn("2", "b", app.turn("1", "a"))


def id_of(app, chat_id, text):
    return next(each.id for each in app.chats.messages(chat_id, 99) if each.content == text)


def answer(app, chat_id, *texts):
    requests = []
    for text in texts:
        request, events = app.started.get(timeout=10)
        requests.append(request)
        events.put(Delta(text))
        events.put(done())
    app.end(chat_id, events)
    return requests


def found(app, typed):
    return [each.chat.id for each in app.archive.search(typed, 9)]


def test_an_edit_is_a_branch_and_the_old_one_comes_back_whole(app, chat):
    old = id_of(app, chat, "1")
    app.chats.edit(chat, app.last(chat).id, old, "one", answer=True)
    (request,) = answer(app, chat, "x")
    assert ([m.content for m in request.messages], app.texts(chat)) == (["one"], ["one", "x"])
    app.chats.choose(chat, app.last(chat).id, old)
    assert app.texts(chat) == ["1", "a", "2", "b"]


def test_an_edit_that_is_only_saved_keeps_what_followed(app, chat):
    app.chats.edit(chat, app.last(chat).id, id_of(app, chat, "a"), "A", answer=False)
    assert app.texts(chat) == ["1", "A", "2", "b"]
    assert len(app.store.children(chat, id_of(app, chat, "1"))) == 2


def test_deleting_takes_a_version_with_its_branch_and_an_only_message_alone(app, chat):
    app.chats.regenerate(chat, app.last(chat).id, id_of(app, chat, "a"))
    answer(app, chat, "other")
    for text, left in (("other", "1a2b"), ("a", "12b"), ("b", "12"), ("1", "2"), ("2", "")):
        app.chats.remove(chat, app.last(chat).id, id_of(app, chat, text))
        assert "".join(app.texts(chat)) == left
    assert found(app, "other") == []


def test_a_branch_becomes_a_chat_of_its_own(app, chat):
    copy = app.chats.fork(chat, id_of(app, chat, "a"))
    app.turn("3", "c", copy)
    assert (app.texts(copy), app.texts(chat)) == (["1", "a", "3", "c"], ["1", "a", "2", "b"])


def test_a_continuation_adds_to_the_reply_and_a_failed_one_loses_nothing(app, chat):
    app.chats.go_on(chat, app.last(chat).id)
    app.end(chat, app.started.get(timeout=10)[1], Failure("It crashed.", "worker_crashed"))
    app.chats.go_on(chat, app.last(chat).id)
    (request,) = answer(app, chat, " and more")
    assert (request.prefill, request.messages[-1].content) == ("b", "2")
    assert (app.texts(chat)[-1], "error" in app.last(chat).details) == ("b and more", False)


def test_two_answers_are_asked_with_their_own_presets_and_one_is_kept(app):
    chat_id = app.chats.set_up(None, Setup(preset="Precise", versus_preset="Creative", system="S"))
    app.chats.send(chat_id, None, "1")
    first, second = answer(app, chat_id, "a", "b")
    assert first.sampling.temperature == 0 < second.sampling.temperature
    assert [each.content for each in second.messages] == ["S", "1"]
    assert app.last(chat_id).details["versus"]
    rival = app.store.children(chat_id, id_of(app, chat_id, "1"))[1]
    app.chats.choose(chat_id, app.last(chat_id).id, rival)
    assert (app.texts(chat_id), "versus" in app.last(chat_id).details) == (["1", "b"], False)
    app.chats.go_on(chat_id, rival)
    assert answer(app, chat_id, " more")[0].sampling.temperature == second.sampling.temperature


def test_continuing_a_reply_that_was_hidden_from_the_model_keeps_its_text(app, chat):
    app.store.save(app.last(chat).with_texts("b", ""))
    app.chats.go_on(chat, app.last(chat).id)
    assert (answer(app, chat, " more")[0].prefill, app.texts(chat)[-1]) == ("b", "b more")


def test_attachments_reach_the_model_in_every_later_turn(app):
    chat_id = app.chats.send(None, None, "", [Attachment("notes.txt", "The code is 7.")])
    (first,) = answer(app, chat_id, "a")
    app.chats.send(chat_id, app.last(chat_id).id, "And?")
    (second,) = answer(app, chat_id, "b")
    assert "The code is 7." in first.messages[0].content == second.messages[0].content
    assert (app.store.chat(chat_id).title, found(app, "notes")) == ("notes.txt", [chat_id])


def test_a_deleted_chat_comes_back_until_it_is_purged(app, chat):
    app.chats.delete(chat)
    assert (app.store.chats(), found(app, "b")) == ([], [])
    app.archive.restore(chat)
    assert app.texts(chat) == ["1", "a", "2", "b"]
    app.chats.delete(chat)
    app.chats.close()
    with pytest.raises(LoadstoneError, match="too late"):
        app.archive.restore(chat)
    assert app.store.run("SELECT count(*) FROM search") == [(0,)]


@pytest.mark.parametrize("is_temporary", [True, False])
def test_a_temporary_chat_never_touches_the_disk(app, tmp_path, is_temporary):
    chat_id = app.archive.create(is_temporary=is_temporary)
    events = app.send("zanzibar", chat_id)[1]
    app.end(chat_id, events, Accepted(1, 0, "the prompt"), Delta("zanzibar"), done())
    app.archive.rename(app.chats.fork(chat_id, app.last(chat_id).id), "zanzibar")
    assert app.archive.store_of(chat_id).prompt(app.last(chat_id).id) == "the prompt"
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert any(b"zanzibar" in data for data in files) != is_temporary


@pytest.mark.parametrize(
    ("typed", "is_found"),
    [
        *[
            (typed, True)
            for typed in ("東京", "京", "cafe", "CAFÉ ope", "서울", "москв", "ｃａｆｅ")
        ],
        *[(typed, True) for typed in ('"open', "open*", "(open)", "c++", "ภาษา", "東京 open")],
        *[
            (typed, False)
            for typed in ("京東", "open OR shut", "text:open", "%", "NEAR(", "\ud800")
        ],
    ],
)
def test_search_finds_words_in_any_script_and_takes_no_syntax(app, typed, is_found):
    chat_id = app.turn("x", "私は東京に住む。The café is open. 서울에서 Москва C++ ภาษาไทย")
    app.turn("y", "Something else")
    assert found(app, typed) == [chat_id] * is_found


def test_pins_come_first_and_a_name_of_the_users_stays(app):
    first = app.archive.create()
    app.archive.rename(first, " My\nchat ")
    app.chats.send(first, None, "1")
    answer(app, first, "a")
    app.turn("2", "b")
    app.archive.pin(first, True)
    assert [each.title for each in app.store.chats()] == ["My chat", "2"]
    assert found(app, "y CH") == [first]


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ("Hi", "Hi"),
        ("Hello, how do **tides** work?\nAsking for a friend.", "how do tides work?"),
        ("```py\nx = 1\n```\nWhy does this fail?", "Why does this fail?"),
        (
            "Explain the causes of inflation. " + "Be brief. " * 9,
            "Explain the causes of inflation.",
        ),
        ("word " * 30, "word " * 11 + "word…"),
        ("字" * 99, "字" * 59 + "…"),
    ],
)
def test_a_title_is_the_start_of_the_question(text, title):
    assert title_for(text) == title


def test_chats_from_before_the_index_are_found(tmp_path):
    with closing(sqlite3.connect(tmp_path / "loadstone.db")) as db:
        migrations.migrate(db, migrations.STEPS[:1])
        db.execute("INSERT INTO chats VALUES ('c', 'Old', 1, 1)")
        db.execute("INSERT INTO messages VALUES (1, 'c', NULL, 'user', '東京', '', '', '{}', 1)")
        db.commit()
    app = App(tmp_path / "db")
    assert (found(app, "京"), app.texts("c")) == (["c"], ["東京"])


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("sercdf"), st.integers(0, 9)), max_size=12))
def test_whatever_is_done_the_tree_stays_whole(tmp_path_factory, steps):
    app = App(tmp_path_factory.mktemp("chats") / "db")
    chat_id = app.turn("0", "a")
    for step, place in steps:
        whole = app.store.whole(app.store.chat(chat_id))
        last = whole.chat.leaf_id
        if step == "s" or not whole.messages:
            app.chats.send(chat_id, last, "q")
            answer(app, chat_id, "a")
            continue
        message = whole.messages[place % len(whole.messages)]
        if step == "e":
            app.chats.edit(chat_id, last, message.id, "e", answer=False)
        elif step == "r" and not message.is_greeting:
            app.chats.regenerate(chat_id, last, message.id)
            answer(app, chat_id, "r")
        elif step == "c":
            app.chats.choose(chat_id, last, message.id)
        elif step == "d":
            app.chats.remove(chat_id, last, message.id)
        elif step == "f":
            chat_id = app.chats.fork(chat_id, message.id)
        whole = app.store.whole(app.store.chat(chat_id))
        ids, parents = {m.id for m in whole.messages}, {m.parent_id for m in whole.messages}
        assert parents - {None} <= ids
        assert whole.chat.leaf_id in (ids - parents or {None})


@pytest.mark.parser
@given(damaged_bytes(b"Hello, how do **tides** work?\n```py\nx = 1\n```\n<b>[a]: b", b"word " * 30))
def test_any_message_gives_a_short_title_and_markdown_that_keeps_to_its_turn(data):
    text = data.decode(errors="replace")
    title = title_for(text)
    assert len(title) <= LENGTH
    assert "\n" not in title
    turns = [StoredMessage(1, None, "user", text, text), StoredMessage(2, 1, "assistant", "end")]
    page = MarkdownIt().render(as_markdown(WholeChat(Chat("", title, 2), turns)).decode())
    assert page.endswith("<h2>Assistant</h2>\n<p>end</p>\n")
    assert "<b>" not in page
