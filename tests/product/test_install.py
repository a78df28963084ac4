"""Installs as a user would. CI borrows this machine's environments; `--long` starts with none."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from modules.environments.bootstrap import own_recipe
from modules.paths import ROOT
from tests.support.hqq_models import hqq_model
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
    bundled = [path for path in bundled if path.suffix != ".pyc"]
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
def test_a_new_machine_with_no_compiler_and_then_with_one(clone, small_model, tmp_path):
    cache = {"LOADSTONE_CACHE": str(tmp_path / "cache")}
    machine = {"command": (PYTHON, clone / "server.py"), "data": tmp_path / "data"}

    def kill_when(reached, *arguments):
        log = tmp_path / "killed.log"
        command = [*machine["command"], *arguments, "--data-dir", machine["data"]]
        with log.open("wb") as errors:
            process = subprocess.Popen(
                command, stderr=errors, env=os.environ | cache, process_group=0
            )
        wait_until(lambda: reached() or process.poll() is not None, 1800)
        assert process.poll() is None, log.read_text()
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def found(pattern):
        return len(list(tmp_path.glob(f"cache/{pattern}")))

    kill_when(lambda: found("environments/app-*/lib/*/site-packages/numpy"), "run", SMALL, "Hi")
    with Server("--model", SMALL, env=cache | {"CXX": "no-such-compiler"}, **machine) as server:
        assert "Paris" in server.chat(FRANCE[0], max_tokens=9).text
        if "prebuilt cpu" in server.log:
            pytest.skip("the makers' wheel was reached, so nothing needs a compiler here")
        assert "There is no C++ compiler. Install" in server.log
        assert "with transformers" in server.log

    # It answers during the compile, which is stopped, killed, and resumed each time.
    objects = "wheels/*/work/objects/**/*.o"
    with Server("--model", SMALL, env=cache, **machine) as server:
        wait_until(lambda: found(objects) > 5, 1800)
        assert "Paris" in server.chat(FRANCE[0], max_tokens=9).text
        assert not found("wheels/*/*.whl")
    compiled = found(objects)
    kill_when(lambda: found(objects) > compiled + 5, "run", SMALL, "Hi")
    assert reply_from(SMALL, *FRANCE, env=cache, **machine)["receipt"]["loader"] == "llama.cpp"
    assert "Paris" in reply_from(SMALL, *FRANCE, env=cache | NO_NETWORK, **machine)["text"]

    def hqq(action, env=cache):
        """Returns the environment that is then in use."""
        result = loadstone("loaders", action, "hqq", "--json", env=env, **machine)
        assert result.returncode == 0, result.stderr
        assert "Paris" in reply_from(hqq_model(small_model), *FRANCE, env=env, **machine)["text"]
        return json.loads(result.stdout)["loaders"][0]["environment"]

    first, pins = hqq("install"), clone / "requirements/hqq.txt"
    pins.write_text(re.sub(r"termcolor==\S+", "termcolor==2.5.0", pins.read_text()))
    unpacked = "environments/hqq-*/lib/*/site-packages/numpy"
    before = found(unpacked)
    kill_when(lambda: found(unpacked) > before, "loaders", "upgrade", "hqq")
    assert hqq("install", cache | NO_NETWORK) == first
    assert hqq("upgrade") != first
    assert hqq("rollback", cache | NO_NETWORK) == first
    assert found("environments/torch-*/") == 1


@pytest.mark.long
def test_an_install_from_a_git_url(clone, small_model, tmp_path):
    programs = new_environment(tmp_path / "env")
    subprocess.run([programs / "pip", "install", f"git+{clone.as_uri()}"], check=True)
    shutil.rmtree(clone)
    installed = {"command": [programs / "loadstone"], "cwd": tmp_path, "data": tmp_path / "data"}
    assert "Paris" in reply_from(small_model, *FRANCE, **installed)["text"]
    with Server("--model", small_model, **installed) as server:
        assert "mountPanel" in server.http.get("/").text
