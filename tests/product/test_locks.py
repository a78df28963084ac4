"""Locks as their users meet them: on the server, and on a machine that has nothing yet."""

import json
import shutil
import sys

import pytest

from modules.paths import ROOT, cache_folder
from tests.support.product import SMALL, Server, loadstone, reply_from, wait_until

FLAGS = ("--loader", "llama.cpp", "--threads", 1, "--ctx-size", 256, "--deterministic")


def test_the_server_answers_from_the_lock_before_and_after_an_eviction(tiny_llama, tmp_path):
    lock, data = tmp_path / "tiny.lock", tmp_path / "data"
    fixed = "--temperature", 2, "--seed", 3, "--max-tokens", 9
    assert not loadstone("lock", tiny_llama, *FLAGS, *fixed, "--output", lock, data=data).returncode
    with Server("--lock", lock, "--no-ui", "--idle-timeout", 0.005, data=data) as server:
        first = server.chat("Hi", temperature=None).json()
        wait_until(lambda: server.model_state() == "idle")
        second = server.chat("Hi", temperature=None).json()
    assert first["choices"] == second["choices"]
    assert first["usage"]["completion_tokens"] <= 9
    expected = reply_from(tiny_llama, "Hi", *FLAGS, *fixed, data=data)["text"]
    assert first["choices"][0]["message"]["content"] == expected


@pytest.mark.long
def test_a_machine_with_nothing_rebuilds_the_same_reply(tmp_path):
    lock, ask = tmp_path / "small.lock", ("Tell a story.", "--seed", 1, "--max-tokens", 40)
    here = {"data": tmp_path / "here", "env": {}}
    assert not loadstone("lock", SMALL, *FLAGS, "--output", lock, **here).returncode
    expected = reply_from(SMALL, *ask, *FLAGS, **here)["text"]

    document = json.loads(lock.read_text())
    document["loader"]["packages"]["idna"] = "3.10"  # as if an older Loadstone had pinned it
    lock.write_text(json.dumps(document))
    cache = tmp_path / "cache"
    if (wheels := cache_folder() / "wheels").is_dir():  # which spares a compile
        shutil.copytree(wheels, cache / "wheels")
    code = "import sys; from modules.cli.main import main; sys.exit(main(sys.argv[1:]))"
    there = {"data": tmp_path / "there", "env": {"LOADSTONE_CACHE": str(cache)}, "cwd": ROOT}
    there["command"] = sys.executable, "-c", code
    assert reply_from("--lock", lock, *ask, **there)["text"] == expected
    (installed,) = cache.glob("environments/*/**/idna-*.dist-info")
    assert installed.name == "idna-3.10.dist-info"
