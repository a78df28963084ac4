"""A data folder on real files, and ways to fill it, read it and spoil it."""

import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing

import pytest

from modules.chat.store import ChatStore
from modules.cli.main import main
from modules.paths import ROOT
from modules.storage.database import Database

PAGE = 4096
on_unix = pytest.mark.skipif(sys.platform == "win32", reason="It needs Unix's users or limits")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my café 100%?" / "loadstone.db"


@pytest.fixture
def run(path, capsys, monkeypatch):
    def run(*words):
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        status = main([*map(str, words), "--data-dir", str(path.parent)])
        return status, "".join(capsys.readouterr())

    return run


def save(path, *texts, then_back_up=False):
    """A chat of those messages, named after the first."""
    with closing(Database(path)) as database:
        store, parent = ChatStore(database), None
        with store.transaction():
            chat_id = store.create_chat(texts[0])
            for text in texts:
                parent = store.append(chat_id, parent, "user", text).id
    if then_back_up:
        database.backups.take()


def shown(path):
    with closing(Database(path)) as database:
        store = ChatStore(database)
        return {chat.title: [m.content for m in store.branch(chat.id)] for chat in store.chats()}


def files_in(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


def child(code, path):
    start = """
        import os, pathlib, sys
        from modules.chat.store import ChatStore
        from modules.storage.database import Database
        from modules.storage.failures import StoreError
        from modules.storage.migrations import STEPS
        path = pathlib.Path(sys.argv[1])
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(code), path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def spoil_page_with(path, text):
    """Leaves the header alone, so only a query that gets there can tell."""
    data = bytearray(path.read_bytes())
    with closing(sqlite3.connect(path)) as database:
        ((_, *row),) = database.execute("SELECT * FROM messages WHERE content = ?", (text,))
    at = data.index(f"{row[2]}{text}".encode()) // PAGE * PAGE
    data[at : at + PAGE] = b"\xff" * PAGE
    path.write_bytes(data)


LONG = [f"line {number} " + "x" * 300 for number in range(100)]
