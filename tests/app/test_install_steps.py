"""One step of an install: what it leaves running, and what is read from its output."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loaders.errors import LoadstoneError
from loaders.protocol import Progress
from modules.environments.environment import write_json
from modules.environments.output import advanced, failure
from modules.environments.pip import Runner
from modules.paths import ROOT
from tests.support.damage import damaged_bytes
from tests.support.processes import is_alive
from tests.support.product import wait_until

APP = """
import sys
from pathlib import Path
from loaders.registry import Build
from modules.environments.environment import Environment
from modules.environments.pip import Runner
Runner(Environment(Path(sys.argv[1])), lambda _: None, Build("plain")).run("Step", *sys.argv[2:])
"""
STEP = """
import subprocess, sys, tempfile
stubborn = "import signal, time; signal.signal(15, signal.SIG_IGN); print(%r); time.sleep(99)"
subprocess.run([sys.executable, "-uc", stubborn % ("ready " + tempfile.mkdtemp())])
"""
LINES = (
    b"Collecting gradio==6.34.0 (from -r pins.txt (line 15))",
    b"  Downloading gradio-6.34.0-py3-none-any.whl (31.2 MB)",
    b"  [12/240] Building CXX object ggml.cpp.o",
    b"ERROR: Could not find a version that satisfies the requirement a==1 (from versions: none)",
)
LOG, DEEP = Path("cache/sample.log"), "C:" + "\\folder" * 40


@pytest.mark.skipif(os.name == "nt", reason="Windows has no groups to kill")
@pytest.mark.parametrize("kill", ["kill", "killpg"])
def test_killing_the_app_leaves_no_process_and_no_download(tmp_path, kill):
    command = [sys.executable, "-c", APP, tmp_path / "sample", sys.executable, "-c", STEP]
    app, log = subprocess.Popen(command, cwd=ROOT, process_group=0), tmp_path / "sample.log"
    said = wait_until(lambda: log.exists() and log.read_text("utf-8").partition("ready ")[2])
    started, downloads = psutil.Process(app.pid).children(recursive=True), Path(said.strip())
    assert (len(started), downloads.is_dir()) == (3, True)
    getattr(os, kill)(app.pid, signal.SIGKILL)
    app.wait()
    wait_until(lambda: not any(map(is_alive, started)), 60)
    assert not downloads.exists()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such modes")
def test_another_user_can_read_what_is_installed(tmp_path):
    write_json(record := tmp_path / "installed.json", {})
    assert record.stat().st_mode & 0o777 == 0o644


def test_a_full_disk_is_named_and_the_install_resumes(pinned, monkeypatch):
    def fill(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shelf = pinned("sample==1")
    with monkeypatch.context() as patch:
        patch.setattr(Runner, "install", fill)
        with pytest.raises(LoadstoneError, match="the disk is full"):
            shelf.install(lambda _: None)
    assert (shelf.current, shelf.recipes[0].environment.is_started) == (None, True)
    shelf.install(lambda _: None)
    assert shelf.current.record.versions == {"sample": "1"}


@pytest.mark.parametrize(
    ("status", "lines", "said", "code"),
    [
        (1, ["ERROR: [Errno 28] No space left on device"], "disk is full", "install_interrupted"),
        (137, [], "stopped from outside", "install_interrupted"),
        (1, ["WARNING: Retrying (", LINES[3].decode()], "check the network", "install_failed"),
        (1, ["a", "ggml.c:1: error: no such type", "Error: b"], "no such type", "install_failed"),
        (1, ["not created because ensurepip is not\n"], "python3-venv", "install_failed"),
        (1, [f"OSError: No such file or directory: {DEEP!r}"], "LongPaths", "install_failed"),
        (3, ["a"], "exit status 3", "install_failed"),
    ],
)
def test_a_failure_names_its_cause(status, lines, said, code):
    error = failure("Step", status, lines, LOG)
    assert (said in str(error), error.code) == (True, code)


@pytest.mark.parser
@given(damaged_bytes(*LINES), st.none() | st.floats(0, 3))
@example(b"[1/0]", None)
@example(b"[3/2]", None)
@example(b"[%s/2]" % (b"9" * 5000), None)
def test_any_output_gives_a_sound_bar_and_a_short_message(data, fetched):
    line = data.decode(errors="replace")
    assert 0 <= (advanced(Progress("Step"), line, fetched).fraction or 0) <= 1
    assert len(str(failure("Step", 1, [line], LOG))) < 500
