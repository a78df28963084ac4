"""Backups, damage, a full or read-only disk, a newer version and two instances, on real files."""

import io
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import settings

from loaders.errors import LoadstoneError
from modules.chat.store import ChatStore
from modules.cli.main import main
from modules.files import ABANDONED_SECONDS, write_whole, written_whole
from modules.locks import locked, refuse_to_wait
from modules.paths import ROOT, inside
from modules.services import Services
from modules.storage import upkeep
from modules.storage.database import Database
from modules.storage.failures import StoreError
from modules.storage.migrations import STEPS
from modules.storage.records import Records
from modules.storage.recovery import recover
from tests.support.damage import ODD_BYTES, read_or_refused
from tests.support.product import wait_until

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

# Automatic backups


def test_a_command_leaves_a_backup_only_if_one_is_due(path, run, monkeypatch):
    assert run("list")[0] == 0
    assert not path.parent.exists()
    backups = Database(path).backups
    save(path, "one")
    run("list")
    save(path, "two")
    run("list")
    (first,) = backups.all()
    assert [*backups.folder.iterdir()] == [first.path]

    os.utime(first.path, (time.time() - 4000,) * 2)
    with monkeypatch.context() as patch:
        patch.setattr(upkeep, "QUICK_BYTES", 1000)
        run("list")
    assert backups.all() == [first]
    run("list")
    assert shown(Path(shutil.copy(backups.newest.path, path.with_name("copy.db")))).keys() == {
        "one",
        "two",
    }

    os.utime(path, (time.time() - 5000,) * 2)
    os.utime(backups.newest.path, (time.time() - 4000,) * 2)
    run("list")  # nothing has changed
    assert len(backups.all()) == 2


def test_the_server_backs_up_as_it_runs_and_no_damage_replaces_a_backup(path):
    save(path, *LONG)
    database, said = Database(path), []
    with upkeep.backed_up(database, said.append):
        good = wait_until(lambda: database.backups.newest)
    spoil_page_with(path, LONG[50])
    os.utime(good.path, (0, 0))
    before = files_in(database.backups.folder)
    with upkeep.backed_up(database, said.append):
        wait_until(lambda: said)
    assert "is damaged" in said[0]
    assert files_in(database.backups.folder) == before


def test_a_database_that_is_emptied_while_in_use_is_no_backup_and_keeps_its_log(path):
    save(path, "one", then_back_up=True)
    with closing(Database(path)) as database:
        ChatStore(database).create_chat("only in the log")
        os.truncate(path, 0)
        upkeep.back_up_if_quick(database, 0)
        assert len(database.backups.all()) == 1
        assert b"only in the log" in path.with_name("loadstone.db-wal").read_bytes()


def test_a_few_are_kept_and_a_wrong_clock_does_not_cost_the_newest(path):
    save(path, "one")
    (folder := path.parent / "backups").mkdir()
    for number in range(1, 11):  # two a day, in years to come
        taken = datetime(2099, 1, 1, tzinfo=UTC) + timedelta(hours=12 * (number - 1))
        version = len(STEPS) - (number < 3)
        (folder / f"loadstone-{number}-{taken:%Y%m%dT%H%M%SZ}-v{version}.db").touch()
    (folder / "loadstone-mine.db").touch()
    (backups := Database(path).backups).take()
    assert [each.number for each in backups.all()] == [11, 10, 8, 2]
    assert (folder / "loadstone-mine.db").exists()


def test_an_upgrade_is_backed_up_first_and_a_kill_leaves_the_old_data(path):
    save(path, "kept")
    killed = """
        from modules.storage import migrations
        migrations.searchable = lambda _: os._exit(0)
        filler = "CREATE TABLE filler AS SELECT zeroblob(4000000)"  # more than fits in the cache
        step = "DELETE FROM messages", filler, "SELECT searchable('')"
        Database(path, (*STEPS, step)).run("SELECT 1")
        sys.exit("It was not killed.")
    """
    child(killed, path)
    assert shown(path) == {"kept": ["kept"]}
    assert Database(path).backups.newest.version == len(STEPS)


# Damage

DAMAGE = {
    "garbage": lambda path: path.write_bytes(random.Random(0).randbytes(50_000)),
    "cut short": lambda path: os.truncate(path, 3 * PAGE + 17),
    "empty": lambda path: os.truncate(path, 0),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_database_is_kept_and_its_backup_is_offered(path, run, kind):
    save(path, "one", "two", then_back_up=True)
    DAMAGE[kind](path)
    spoiled, when = path.exists() and path.read_bytes(), Database(path).backups.newest.when
    for words in (["list"], ["export", "chat", "one"], ["--port", 0]):
        status, said = run(*words)
        assert (status, when in said, "`loadstone recover --data-dir" in said) == (1, True, True)
    assert (path.exists() and path.read_bytes()) == spoiled
    assert run("recover")[0] == 0
    assert shown(path) == {"one": ["one", "two"]}
    kept = [each.read_bytes() for each in path.parent.glob("damaged/*/loadstone.db")]
    assert kept == ([] if kind == "missing" else [spoiled])
    assert "No damage" in run("recover")[1]


def test_the_log_of_an_emptied_database_is_kept_too(path, run):
    child("ChatStore(Database(path)).create_chat('only in the log'); os._exit(0)", path)
    os.truncate(path, 0)
    assert "no automatic backup" in run("list")[1]
    run("recover")
    (log,) = path.parent.glob("damaged/*/loadstone.db-wal")
    assert b"only in the log" in log.read_bytes()


def test_damage_that_a_query_finds_costs_only_what_was_on_its_page(path, run):
    save(path, "old", then_back_up=True)
    save(path, *LONG)
    save(path, "newest 東京")
    spoil_page_with(path, LONG[50])
    with pytest.raises(StoreError, match="loadstone recover"):
        shown(path)
    assert any("is damaged" in each for each in json.loads(run("doctor", "--json")[1])["advice"])
    run("recover")
    chats = shown(path)
    rescued = chats.pop(LONG[0])
    assert chats == {"old": ["old"], "newest 東京": ["newest 東京"]}
    assert rescued == [text for text in LONG if text in rescued]
    assert len(LONG) - PAGE // 300 <= len(rescued) < len(LONG)
    assert len(Services(path.parent).archive.search("京 newest", 5)) == 1


@pytest.mark.parametrize("has_backup", [True, False])
@pytest.mark.parametrize("spoiled", [slice(0, 512), slice(100, PAGE)])
def test_damage_to_the_first_page_costs_no_chat(path, has_backup, spoiled):
    save(path, "old", then_back_up=has_backup)
    save(path, *LONG)
    data = bytearray(path.read_bytes())
    data[spoiled] = bytes(len(data[spoiled]))
    path.write_bytes(data)
    recover(Database(path))
    assert shown(path) == {"old": ["old"], LONG[0]: LONG}


@pytest.mark.parametrize("has_backup", [True, False])
def test_damage_that_stops_an_upgrade_costs_no_more_than_at_other_times(path, has_backup):
    save(path, "old", then_back_up=has_backup)
    save(path, *LONG)
    save(path, "newest")
    spoil_page_with(path, LONG[50])
    later = (*STEPS, ("ALTER TABLE chats ADD mood", "UPDATE chats SET mood = 'fine'"))
    with pytest.raises(StoreError, match="loadstone recover"):
        Database(path, later).run("SELECT 1")
    recover(Database(path, later))
    with closing(Database(path, later)) as database:
        moods = dict(database.run("SELECT title, mood FROM chats"))
    assert moods == dict.fromkeys(["old", LONG[0], "newest"], "fine")


@on_unix
def test_a_recovery_that_runs_out_of_room_changes_nothing(path):
    save(path, *LONG, *LONG, then_back_up=True)
    with closing(Database(path)) as database:
        database.run("DELETE FROM chats")  # so that the backup and the rest together are larger
    save(path, "newest", *LONG)
    before = path.read_bytes()
    code = f"""
        import resource
        from modules.storage.recovery import recover
        resource.setrlimit(resource.RLIMIT_FSIZE, ({len(before) + PAGE}, -1))
        try:
            recover(Database(path))
        except StoreError:
            print("refused")
    """
    assert (child(code, path), path.read_bytes() == before) == ("refused\n", True)


def test_a_backup_that_has_gone_bad_is_passed_over(path, run):
    for text in ("first", "second"):
        save(path, text, then_back_up=True)
    for file in (Database(path).backups.newest.path, path):
        os.truncate(file, 0)
    run("recover")
    assert [*shown(path)] == ["first"]


def test_a_setting_that_sqlite_cannot_tell_is_damaged_is_recovered_too(path, run):
    with closing(Database(path)) as database:
        Records(database, "preference").set("model_folders", ["marker"])
    database.backups.take()
    path.write_bytes(path.read_bytes().replace(b'["marker"]', b'?"marker"]'))
    assert "loadstone recover" in run("list")[1]
    assert "--force" in run("recover")[1]
    run("recover", "--force")
    assert Records(Database(path), "preference").get("model_folders") == ["marker"]


@pytest.mark.parametrize("answer", ["y", ""])
def test_whoever_starts_the_app_at_a_terminal_is_asked(path, run, monkeypatch, answer):
    save(path, "one", then_back_up=True)
    DAMAGE["garbage"](path)
    monkeypatch.setattr(sys, "stdin", io.StringIO(f"{answer}\n"))
    for stream in (sys.stdin, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True, raising=False)
    started = []
    monkeypatch.setattr("modules.cli.serve.execute", lambda *_: started.append(shown(path)))
    monkeypatch.setattr("modules.cli.main.escape_control_codes", lambda: None)
    assert run()[0] == (0 if answer else 1)
    assert started == [{"one": ["one"]}] * len(answer)


def test_damaged_receipts_and_locks_cost_no_chat(path, run):
    save(path, "one")
    for name in ("receipts.db", "loadstone.db.lock", "server.lock"):
        DAMAGE["garbage"](path.with_name(name))
    assert "receipts.db is damaged" in run("receipts")[1]
    assert "loadstone.db" not in run("recover")[1]
    with upkeep.served_alone(path.parent):
        assert (run("receipts")[0], shown(path)) == (0, {"one": ["one"]})


@pytest.fixture(scope="module")
def sound_folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sound") / "loadstone.db"
    save(path, "old", then_back_up=True)
    save(path, *LONG[:30])
    return path.parent


@pytest.mark.parser
def test_whatever_the_damage_a_recovery_leaves_a_database_that_can_be_read(sound_folder):
    for seed in range(settings().max_examples // 10):  # each takes long
        spoil_and_recover(sound_folder, seed)


def spoil_and_recover(sound_folder, seed):
    shutil.rmtree(folder := sound_folder.with_name("spoiled"), ignore_errors=True)
    path, chance = shutil.copytree(sound_folder, folder) / "loadstone.db", random.Random(seed)
    data = bytearray(path.read_bytes())
    for _ in range(chance.randint(1, 20)):
        at = chance.choice([chance.randrange(len(data)), chance.randrange(0, len(data), PAGE) + 3])
        new = chance.choice([*ODD_BYTES, chance.randbytes(600), bytes(PAGE)])
        data[at : at + len(new)] = new
    path.write_bytes(data[: chance.choice([None, None, chance.randrange(len(data))])])
    read_or_refused(Database(path).check, with_search=True)
    recover(Database(path))
    Database(path).check(with_search=True)
    assert shown(path)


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
