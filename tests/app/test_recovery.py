"""Automatic backups, and recovering a damaged database from them."""

import io
import json
import os
import random
import shutil
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import settings

from modules.chat.store import ChatStore
from modules.services import Services
from modules.storage import upkeep
from modules.storage.database import Database
from modules.storage.failures import StoreError
from modules.storage.migrations import STEPS
from modules.storage.records import Records
from modules.storage.recovery import recover
from tests.support import data_folder
from tests.support.damage import ODD_BYTES, read_or_refused
from tests.support.data_folder import (
    LONG,
    PAGE,
    child,
    files_in,
    on_unix,
    save,
    shown,
    spoil_page_with,
)
from tests.support.product import wait_until

path, run = data_folder.path, data_folder.run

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
