"""Long chats and notebooks."""

from loaders.protocol import Message
from modules.chat.chats import Chat, StoredMessage, WholeChat
from modules.chat.exporting import as_json, as_markdown
from modules.chat.notebooks import Notebooks
from modules.chat.store import ChatStore
from modules.chat.unseen import count_unseen
from modules.storage.database import Database

TEXT = "The ferry leaves at **dawn**, and not before. " * 5


def chat_of(size):
    roles = "assistant", "user"
    turns = [StoredMessage(n, n - 1 or None, roles[n % 2], f"{n} {TEXT}") for n in range(1, size)]
    return WholeChat(Chat("", "Long", size - 1), turns)


def stored(size, _):
    store = ChatStore(Database(None))
    chat_id = store.add(chat_of(size))
    return lambda: store.branch(chat_id)


def exported(size, _):
    whole = chat_of(size)
    return lambda: (as_json(whole), as_markdown(whole))


def changed_by_an_extension(size, _):
    own = [Message(each.role, each.content) for each in chat_of(size).messages]
    sent = [Message(m.role, m.content.upper()) if m.role == "user" else m for m in own]
    return lambda: count_unseen(own, sent, size // 2)


def notebook(size, folder):
    notebooks = Notebooks(folder)
    name = notebooks.add("Long", "x" * size)
    return lambda: notebooks.read(name).version


CASES = {
    "Messages of a chat, read": (200, stored),
    "Messages of a chat, exported": (200, exported),
    "Messages of a chat, changed by an extension": (200, changed_by_an_extension),
    "Characters of a notebook": (200_000, notebook),
}
