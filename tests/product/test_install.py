"""Installs as a user would. CI borrows this machine's environments; `--long` starts with none."""

import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from modules.environments.bootstrap import own_recipe
from modules.paths import ROOT
from tests.support.product import SMALL, Server, loadstone, reply_from, wait_until

FRANCE = ("What is the capital of France?", "--preset", "Precise", "--max-tokens", 9, "--seed", 1)
PYTHON = Path(sys.executable).resolve()  # outside any virtual environment
NO_NETWORK = {"HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}


def new_environment(folder):
    subprocess.run([PYTHON, "-m", "venv", folder], check=True)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def test_the_wheel_does_the_same_job_from_another_folder(small_model, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], check=True
    )
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"loadstone"}
    bundled = [path for part in ("presets", "extensions") for path in (ROOT / part).rglob("*.*")]
    assert {f"loadstone/{path.relative_to(ROOT).as_posix()}" for path in bundled} <= set(names)

    programs = new_environment(tmp_path / "env")
    subprocess.run([programs / "pip", "install", "--no-deps", "--no-index", wheel], check=True)
    packages = next((tmp_path / "env").rglob("site-packages"))
    (packages / "app.pth").write_text(str(own_recipe("app").environment.packages))
    (tmp_path / "modules.py").write_text("raise SystemExit('the working folder was imported')")
    installed = {"command": [programs / "loadstone"], "cwd": tmp_path, "data": tmp_path / "data"}
    with Server("--model", small_model, **installed) as server:
        assert "Paris" in server.chat(FRANCE[0], preset="Precise", max_tokens=9).text
        assert "mountPanel" in server.http.get("/").text


def test_a_later_start_installs_nothing_and_needs_no_network(small_model, tmp_path):
    flags = ("run", SMALL, *FRANCE, "--model-dir", small_model.parent.parent, "--threads", 1)
    result = loadstone(*flags, data=tmp_path, command=(PYTHON, ROOT / "server.py"), env=NO_NETWORK)
    assert "Paris" in result.stdout
    assert "Setting up" not in result.stderr


@pytest.fixture
def clone(tmp_path):
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "clone"], check=True)
    yield tmp_path / "clone"
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)  # gigabytes


@pytest.mark.long
def test_a_new_machine_with_no_compiler_and_then_with_one(clone, tmp_path):
    cache = {"LOADSTONE_CACHE": str(tmp_path / "cache")}
    machine = {"command": (PYTHON, clone / "server.py"), "data": tmp_path / "data"}

    def kill_when(reached):
        log = tmp_path / "killed.log"
        command = [*machine["command"], "run", SMALL, "Hi", "--data-dir", machine["data"]]
        with log.open("wb") as errors:
            process = subprocess.Popen(
                command, stderr=errors, env=os.environ | cache, process_group=0
            )
        wait_until(lambda: reached() or process.poll() is not None, 1800)
        assert process.poll() is None, log.read_text()
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    kill_when(lambda: any(tmp_path.glob("cache/environments/app-*/lib/*/site-packages/numpy")))
    with Server("--model", SMALL, env=cache | {"CXX": "no-such-compiler"}, **machine) as server:
        assert "Paris" in server.chat(FRANCE[0], max_tokens=9).text
        if "prebuilt cpu" in server.log:
            pytest.skip("the makers' wheel was reached, so nothing needs a compiler here")
        assert "There is no C++ compiler. Install" in server.log
        assert "with transformers" in server.log

    kill_when(lambda: len(list(tmp_path.glob("cache/wheels/*/work/objects/**/*.o"))) > 20)
    assert reply_from(SMALL, *FRANCE, env=cache, **machine)["receipt"]["loader"] == "llama.cpp"
    assert "Paris" in reply_from(SMALL, *FRANCE, env=cache | NO_NETWORK, **machine)["text"]


@pytest.mark.long
def test_an_install_from_a_git_url(clone, small_model, tmp_path):
    programs = new_environment(tmp_path / "env")
    subprocess.run([programs / "pip", "install", f"git+{clone.as_uri()}"], check=True)
    shutil.rmtree(clone)
    installed = {"command": [programs / "loadstone"], "cwd": tmp_path, "data": tmp_path / "data"}
    assert "Paris" in reply_from(small_model, *FRANCE, **installed)["text"]
    with Server("--model", small_model, **installed) as server:
        assert "mountPanel" in server.http.get("/").text
