import sqlite3
from contextlib import closing

import pytest

from loaders.errors import LoadstoneError
from modules.chat.store import ChatStore
from modules.storage import migrations
from modules.storage.database import Database
from tests.support.chats import erase_chat


@pytest.fixture
def path(tmp_path):
    return tmp_path / "loadstone.db"


def query(path, statement):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(statement).fetchall()


def chat_of(store, *texts):
    chat_id, parent = store.create_chat(texts[0]), None
    with store.transaction():
        for text in texts:
            parent = store.append(chat_id, parent, "user", text).id
    return chat_id


def test_text_comes_back_as_it_went_in(path):
    texts = ["'); DROP TABLE chats; --", "a\0b", "🦊\r\n", "007"]
    chat_id = chat_of(ChatStore(Database(path)), *texts)
    assert [message.content for message in ChatStore(Database(path)).branch(chat_id)] == texts


def test_a_sibling_replaces_a_message_on_show_and_keeps_it_stored(path):
    store = ChatStore(Database(path))
    chat_id = chat_of(store, "question", "first")
    store.append(chat_id, store.branch(chat_id)[0].id, "assistant", "second")
    assert [message.content for message in store.branch(chat_id)] == ["question", "second"]
    assert query(path, "SELECT count(*) FROM messages") == [(3,)]


def test_a_very_long_chat_is_read_by_its_end_and_deleted_whole(path):
    store = ChatStore(Database(path))
    chat_id, other = chat_of(store, *map(str, range(3000))), chat_of(store, "other")
    assert [message.content for message in store.branch(chat_id, 2)] == ["2998", "2999"]
    erase_chat(store, chat_id)
    assert query(path, "SELECT chat_id FROM messages") == [(other,)]


def test_a_new_step_is_applied_to_old_data_whole_or_not_at_all(path):
    chat_id = chat_of(ChatStore(Database(path)), "kept")
    released, step = migrations.STEPS, "ALTER TABLE chats ADD pinned"
    with pytest.raises(LoadstoneError):
        ChatStore(Database(path, (*released, (step, "NONSENSE")))).chats()
    assert ChatStore(Database(path, (*released, (step,)))).branch(chat_id)[0].content == "kept"
    assert query(path, "SELECT pinned FROM chats") == [(None,)]
