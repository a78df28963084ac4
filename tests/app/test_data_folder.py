"""A full or read-only disk, a newer version, two instances and odd names, on real files."""

import json
import os
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from loaders.errors import LoadstoneError
from modules.chat.store import ChatStore
from modules.files import ABANDONED_SECONDS, write_whole, written_whole
from modules.locks import locked, refuse_to_wait
from modules.paths import ROOT, inside
from modules.services import Services
from modules.storage import upkeep
from modules.storage.database import Database
from modules.storage.failures import StoreError
from tests.support import data_folder
from tests.support.damage import read_or_refused
from tests.support.data_folder import child, files_in, on_unix, save, shown

path, run = data_folder.path, data_folder.run

# A full or read-only disk


def test_a_full_disk_is_named_and_writing_goes_on_once_there_is_room(path):
    save(path, "one")
    store = ChatStore(Database(path))
    (chat,) = store.chats()
    store.run("PRAGMA max_page_count = 1")
    with pytest.raises(StoreError, match="The disk is full"):
        store.append(chat.id, chat.leaf_id, "user", "x" * 100_000)
    assert shown(path) == {"one": ["one"]}
    store.run("PRAGMA max_page_count = 100000")
    store.append(chat.id, chat.leaf_id, "user", "two")
    assert shown(path) == {"one": ["one", "two"]}


@on_unix
@pytest.mark.parametrize("cause", ["read-only", "quota"])
def test_a_folder_that_takes_no_writes_can_be_read_and_needs_no_restart(path, cause):
    save(path, "one")
    code = f"""
        import resource
        os.chdir(path.parent)
        path = pathlib.Path(path.name)
        if os.getuid() == 0:  # whom no permission stops
            for each in (path.parent, *path.parent.iterdir()):
                os.chown(each, 65534, 65534)
            os.setuid(65534)

        def allow(writes):
            if {cause == "quota"}:
                resource.setrlimit(resource.RLIMIT_FSIZE, (-1 if writes else 0, -1))
            else:
                path.parent.chmod(0o700 if writes else 0o500)

        allow(False)
        store = ChatStore(Database(path))
        print([chat.title for chat in store.chats()])
        try:
            store.create_chat("refused")
        except StoreError as error:
            print(error)
        allow(True)
        store.create_chat("two")
    """
    with tempfile.TemporaryDirectory() as public:  # pytest's own are closed to other users
        path = Path(shutil.copy(path, public))
        titles, refusal = child(code, path).splitlines()
        assert (titles, cause in refusal) == ("['one']", True)
        assert shown(path).keys() == {"one", "two"}


def test_a_file_that_cannot_be_written_leaves_the_old_one(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write_whole(file := tmp_path / "a", b"old")
    with pytest.raises(FileExistsError), written_whole(file, overwrite=False):
        pass
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_whole(file, b"new")
    assert files_in(tmp_path) == {file: b"old"}


def test_what_a_killed_write_left_is_never_listed_and_is_swept(path):
    (folder := path.parent / "notebooks").mkdir(parents=True)
    killed = """
        from modules.files import write_whole
        os.fsync = lambda _: os._exit(0)
        write_whole(path, b"half")
    """
    child(killed, folder / "Story.txt")
    (left,) = folder.iterdir()
    assert Services(path.parent).notebooks.names() == []
    with upkeep.served_alone(path.parent):
        assert left.exists()  # it could be a running command's
    os.utime(left, (time.time() - ABANDONED_SECONDS - 1,) * 2)
    with upkeep.served_alone(path.parent):
        assert not left.exists()


# A newer version, and two at once


@pytest.mark.parametrize("ending", ["database.close()", "os._exit(0)"])
def test_data_from_a_newer_version_is_refused_with_every_byte_untouched(path, run, ending):
    save(path, "one")
    child(f"(database := Database(path)).run('PRAGMA user_version = 99'); {ending}", path)
    path.with_name("loadstone.db.lock").unlink()
    before = files_in(path.parent)
    card = ROOT / "presets" / "characters"
    for words in (["--listen"], ["list"], ["import", card], ["recover", "--force"], ["doctor"]):
        status, said = run(*words)
        assert (status, "newer Loadstone" in said) == (int(words != ["doctor"]), True)
    assert files_in(path.parent) == before


def test_a_second_server_and_a_recovery_are_refused_but_a_command_is_not(path, run):
    save(path, "one")
    with upkeep.served_alone(path.parent), closing(Database(path)) as database:
        store = ChatStore(database)
        (chat,) = store.chats()
        store.append(chat.id, chat.leaf_id, "assistant", "So far", "writing")
        assert "already running" in run("--port", 0)[1]
        assert "is in use" in run("recover", "--force")[1]
        assert run("export", "all", path.parent.with_name("all.zip"))[0] == 0
        assert store.branch(chat.id)[-1].status == "writing"
    with locked(path.with_name("server.lock"), refuse_to_wait):
        pass


def test_many_may_begin_one_new_folder_at_once(path):
    start = threading.Barrier(6)

    def begin(number):
        start.wait()
        save(path, str(number))

    with ThreadPoolExecutor(6) as pool:
        [*pool.map(begin, range(6))]
    assert sorted(shown(path)) == [*"012345"]


@pytest.mark.known_fault("names become paths")
@pytest.mark.parametrize("name", ["../marker", "..\\marker", "ABSOLUTE", "a/../../marker"])
def test_no_name_reaches_outside_the_data_folder(services, tmp_path, name):
    name = name.replace("ABSOLUTE", str(tmp_path / "marker"))
    for folder in (tmp_path, services.data):
        for suffix in ("", ".json", ".yaml", ".txt"):
            write_whole(folder / f"marker{suffix}", b'{"name": "marker"}')
    before = files_in(tmp_path)
    with pytest.raises(LoadstoneError, match="file name"):
        inside(services.data, name)
    gallery, presets = services.gallery, services.presets
    read_or_refused(
        gallery.import_file, json.dumps({"name": name, "first_mes": "Hi"}).encode(), name
    )
    read_or_refused(presets.import_file, b"top_k: 3", name)
    read_or_refused(services.notebooks.add, name)
    for delete in (gallery.cards.delete, presets.delete, services.archive.delete):
        read_or_refused(delete, name)
    after = files_in(tmp_path)
    assert before.items() <= after.items()
    assert all(services.data in file.parents for file in after.keys() - before.keys())
    assert {file for file in after if "marker" in file.name and file.parent == services.data} <= {
        *before
    }
