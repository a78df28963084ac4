"""Installs as a user would. CI borrows this machine's environments; `--long` starts with none.

TEST_PYTHONS names the interpreters that the long tests try, separated as in PATH.
"""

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
from modules.paths import ROOT, cache_folder
from tests.support.hqq_models import hqq_model
from tests.support.page import replies, turn
from tests.support.product import SMALL, Server, loadstone, reply_from, wait_until

FRANCE = ("What is the capital of France?", "--preset", "Precise", "--max-tokens", 9, "--seed", 1)
PYTHON = Path(sys.executable).resolve()  # outside any virtual environment
PYTHONS = os.environ.get("TEST_PYTHONS", str(PYTHON)).split(os.pathsep)
NO_NETWORK = {"HF_HUB_OFFLINE": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}


def build_wheel(source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, check=True, cwd=source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def new_environment(folder, python, *options):
    subprocess.run([python, "-m", "venv", *options, folder], check=True)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def test_the_wheel_does_the_same_job_from_another_folder(small_model, tmp_path):
    wheel = build_wheel(ROOT, tmp_path)
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"loadstone"}
    parts = ("presets", "extensions", "modules", "loaders")
    bundled = [path for part in parts for path in (ROOT / part).rglob("*.*")]
    bundled += (ROOT / "requirements").glob("*.txt")
    bundled = [path for path in bundled if path.suffix != ".pyc"]
    assert {f"loadstone/{path.relative_to(ROOT).as_posix()}" for path in bundled} <= set(names)

    programs = new_environment(tmp_path / "env", PYTHON, "--without-pip")
    pip = [sys.executable, "-m", "pip", "--python", tmp_path / "env"]
    subprocess.run([*pip, "install", "--no-deps", "--no-index", "--no-compile", wheel], check=True)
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

    accepted = loadstone("plan", SMALL, "--accept", env=cache, **machine)
    assert accepted.returncode == 0, accepted.stderr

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


@pytest.fixture(params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture
def newcomer(tmp_path):
    """No environment is there. Only a wheel that this machine has compiled is reused."""
    cache, wheels = tmp_path / "the café's cache", cache_folder() / "wheels"
    if wheels.is_dir():
        shutil.copytree(wheels, cache / "wheels", ignore=shutil.ignore_patterns("work"))
    yield {"env": {"LOADSTONE_CACHE": str(cache)}, "data": tmp_path / "data", "cwd": tmp_path}
    for folder in (cache, tmp_path / "env"):
        shutil.rmtree(folder, ignore_errors=True)


def chat_on_the_page(page, model, newcomer):
    loadstone("loaders", "remove", "transformers", **newcomer)  # or it is installed meanwhile
    with Server("--model", model, **newcomer) as server:
        assert "with llama.cpp" in server.log
        page.goto(server.url)
        turn(page, FRANCE[0], 1)
        assert replies(page).inner_text()
        assert "Paris" in server.chat(FRANCE[0], max_tokens=9).text
    assert "Traceback" not in server.log
    assert "Warning" not in server.log


@pytest.mark.long
def test_a_clone_on_each_python(python, clone, newcomer, page, small_model):
    newcomer["command"] = (python, clone / "server.py")
    chat_on_the_page(page, small_model, newcomer)
    installed = loadstone("loaders", "install", "transformers", **newcomer)
    if "Its torch has no build for Python" not in installed.stderr:
        assert installed.returncode == 0, installed.stderr
        reply = reply_from(small_model, *FRANCE, "--loader", "transformers", **newcomer)
        assert "Paris" in reply["text"]


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_package_on_each_python(python, source, clone, newcomer, page, small_model, tmp_path):
    package = build_wheel(clone, tmp_path) if source == "wheel" else f"git+{clone.as_uri()}"
    programs = new_environment(tmp_path / "env", python)
    subprocess.run([programs / "pip", "install", "--quiet", package], check=True)
    shutil.rmtree(clone)
    chat_on_the_page(page, small_model, newcomer | {"command": [programs / "loadstone"]})
