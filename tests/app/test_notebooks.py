"""Notebooks as files, and completions with the test in the model's place."""

import errno
import os
from dataclasses import replace

import pytest
from hypothesis import given

from loaders.errors import LoadstoneError
from loaders.protocol import Delta
from modules.chat import notebooks as module
from modules.chat import saver
from modules.chat.ask import Ask
from modules.chat.completions import Completions
from modules.chat.notebooks import Notebook
from tests.support.chats import App, done
from tests.support.damage import damaged_bytes, read_or_refused, refusal_under_cap
from tests.support.product import wait_until


@pytest.fixture
def notebooks(services):
    return services.notebooks


def texts(notebooks):
    return {name: notebooks.read(name).text for name in notebooks.names()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_from_another_editor_is_read_and_saved_as_utf8(notebooks, encoding):
    notebooks.folder.mkdir(parents=True)
    (path := notebooks.folder / "Notes.TXT").write_bytes("café\r\nau lait".encode(encoding))
    read = notebooks.read("Notes")
    notebooks.save("Notes", f"{read.text} \ud83d", read.version)
    assert path.read_bytes() == "café\nau lait \ufffd".encode()


@pytest.mark.parser
@given(data=damaged_bytes(*("café\r\nau lait".encode(each) for each in ("utf-8", "utf-16"))))
def test_what_is_read_from_any_file_is_saved_and_read_back_the_same(notebooks, data):
    notebooks.folder.mkdir(parents=True, exist_ok=True)
    (notebooks.folder / "A.txt").write_bytes(data)
    if read := read_or_refused(notebooks.read, "A"):
        saved = notebooks.save("A", f"{read.text}!", read.version)
        assert saved == Notebook("A", f"{read.text}!")


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "A.txt").open("wb") as file:
        file.truncate(2**31)
    code = """
        from pathlib import Path
        from modules.chat.notebooks import Notebooks
        Notebooks(Path(sys.argv[1])).read("A")
    """
    assert "larger than 8 MiB" in refusal_under_cap(code, tmp_path)


def test_adding_never_overwrites_and_no_name_leads_outside(notebooks, tmp_path):
    names = [
        "Tale",
        "tale",
        "../marker",
        "..\\marker",
        str(tmp_path / "marker"),
        "",
        "CON",
        "x" * 300,
    ]
    added = {notebooks.add(name, name): name for name in names}
    assert texts(notebooks) == added
    assert list(added)[:2] == ["Tale", "tale 2"]
    assert {path.parent for path in tmp_path.rglob("*.txt")} == {notebooks.folder}
    (notebooks.folder.parent / "secret.txt").touch()
    with pytest.raises(LoadstoneError, match="renamed or deleted"):
        notebooks.read("../secret")


def test_what_would_lose_text_is_refused(notebooks, monkeypatch):
    seen = notebooks.read(notebooks.add("A", "one")).version
    notebooks.add("B", "other")
    now = notebooks.save("A", "two", seen).version
    monkeypatch.setattr(module, "MAX_BYTES", 10)
    for cause, act in {
        "changed in another": lambda: notebooks.save("A", "stale", seen),
        "another window": lambda: notebooks.delete("A", seen),
        "called b already": lambda: notebooks.rename("A", "b"),
        "larger than": lambda: notebooks.save("A", "long" * 3, now),
    }.items():
        with pytest.raises(LoadstoneError, match=cause):
            act()
    assert texts(notebooks) == {"A": "two", "B": "other"}


def test_edits_that_cross_a_running_completion_are_all_kept(services, notebooks, tmp_path):
    model = App(tmp_path / "other/loadstone.db")
    completions = Completions(notebooks, replace(services.replies, manager=model))
    seen = notebooks.read(notebooks.add("A", "one")).version
    completions.start("A", seen, Ask("notebook", ()), again=False)
    events = model.started.get(timeout=10)[1]
    assert completions.edit("A", "from a tab", seen).name == "A (copy)"
    (notebooks.folder / "A.txt").write_text("from an editor")
    events.put(Delta(" two"))
    events.put(done())
    wait_until(lambda: not completions.look("A")[1])
    assert texts(notebooks) == {
        "A": "from an editor",
        "A (copy)": "from a tab",
        "A (copy) 2": "one two",
    }
    with pytest.raises(LoadstoneError, match="has changed since"):
        completions.undo("A", notebooks.read("A").version)


@pytest.fixture
def completing(services, notebooks, tmp_path, monkeypatch):
    monkeypatch.setattr(saver, "SAVE_SECONDS", 0.02)
    model = App(tmp_path / "other/loadstone.db")
    completions = Completions(notebooks, replace(services.replies, manager=model))
    seen = notebooks.read(notebooks.add("A", "one")).version
    completions.start("A", seen, Ask("notebook", ()), again=False)
    return lambda: completions.look("A")[1], model.started.get(timeout=10)[1]


def test_a_completion_that_ends_on_a_full_disk_waits_for_room(completing, notebooks, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    look, events = completing
    with monkeypatch.context() as patch:
        patch.setattr(module, "write_whole", refuse)
        events.put(Delta(" two"))
        events.put(done())
        wait_until(lambda: look().done and "No space left" in look().problem)
        assert (look().added, texts(notebooks)) == (" two", {"A": "one"})
    wait_until(lambda: not look().is_running)
    assert (look().problem, texts(notebooks)) == ("", {"A": "one two"})


def test_a_completion_that_outgrows_its_notebook_is_stopped(completing, monkeypatch):
    look, events = completing
    monkeypatch.setattr(module, "MAX_BYTES", 5)
    events.put(Delta(" two"))
    wait_until(lambda: not look().is_running)
    assert "larger than" in look().problem
