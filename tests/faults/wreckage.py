"""Kills a process that the run started, and looks at what that leaves."""

import shutil
import sqlite3
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.processes import command_of, family_of, is_alive

ORPHAN_SECONDS = 20
# These must be running to notice that their parent has gone.
_LISTENERS = ("keeper.py", "tether.py", "tripwire.py", "loaders.sandbox")


def worker_of(app):
    (worker,) = (
        each for each in family_of(psutil.Process(app.pid)) if "runtime.worker" in command_of(each)
    )
    return worker


def kill_outright(app):
    """Fails if anything that it started lives on. Returns how many processes that was."""
    (process := psutil.Process(app.pid)).suspend()
    family = set(family_of(process))
    for each in family if sys.platform == "linux" else ():
        # Or it would soon end by itself, and so pass for one that was ended.
        if (command := command_of(each)) and not any(name in command for name in _LISTENERS):
            with suppress(psutil.NoSuchProcess):
                each.suspend()
    app.kill()
    app.wait()
    deadline = time.monotonic() + ORPHAN_SECONDS
    while (orphans := list(filter(is_alive, family))) and time.monotonic() < deadline:
        family.update(*map(family_of, orphans))
        time.sleep(0.02)
    commands = [*map(command_of, orphans)]
    for each in orphans:
        each.kill()
    assert commands == []
    return len(family)


@contextmanager
def copy_of(database):
    """To open the file itself would mend it, which is for the app to do."""
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("", "-wal", "-journal"):
            with suppress(FileNotFoundError):
                shutil.copy(f"{database}{suffix}", folder)
        with closing(sqlite3.connect(Path(folder, database.name))) as connection:
            yield lambda query, *values: connection.execute(query, values).fetchall()


def check_databases(data):
    for path in data.rglob("[!.]*.db"):
        with copy_of(path) as ask:
            assert ask("PRAGMA integrity_check") == [("ok",)], path
            assert ask("PRAGMA foreign_key_check") == [], path
            if ask("SELECT 1 FROM sqlite_master WHERE name = 'search'"):
                ask("INSERT INTO search (search) VALUES ('integrity-check')")
                assert ask("SELECT rowid FROM search") == ask("SELECT id FROM messages ORDER BY id")
                ends = "SELECT leaf_id FROM chats UNION SELECT parent_id FROM messages"
                assert ask(f"{ends} EXCEPT SELECT id FROM messages EXCEPT SELECT NULL") == []
