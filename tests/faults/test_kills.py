"""The fault run. `--long` makes 100 kills, and FAULT_SEED draws other moments for them.

A kill counts only if it landed midway. Add `-rP` to see the counts.
"""

import os
import sys

import pytest

from tests.faults import operations
from tests.faults.commands import kill_during
from tests.faults.replies import kill_during_replies
from tests.support.engines import repacked

SEED = os.environ.get("FAULT_SEED", "0")


def kills(quick, long):
    sizes = [pytest.param(long, marks=pytest.mark.long), *([quick] if quick else [])]
    return pytest.mark.parametrize("count", sizes)


@pytest.fixture(scope="module")
def wide_llama(tiny_llama, tmp_path_factory):
    return operations.widened(tiny_llama, tmp_path_factory.mktemp("models") / "wide")


@pytest.fixture
def seed(request):
    return f"{SEED} {request.node.name}"


@pytest.fixture
def kill(count, seed, tmp_path):
    def kill(command, victim="app"):
        print(tally := kill_during(command, count, seed, tmp_path, victim))
        assert tally["landed"] == count

    return kill


@kills(2, 24)
def test_replies(count, seed, tiny_llama, tmp_path):
    victims = ["worker", "app"] * (count // 2)
    print(tally := kill_during_replies(tiny_llama, victims, seed, tmp_path))
    assert tally["landed"] == count
    assert tally["with text on the page"] >= count / 2


@kills(0, 8)
def test_downloads_of_a_folder(kill, hub, wide_llama):
    kill(operations.Download(hub, wide_llama))


@kills(1, 8)
def test_downloads_of_a_split_gguf(kill, hub, tmp_path):
    kill(operations.Download(hub, operations.split_gguf(tmp_path / "gguf")))


@kills(1, 7)
def test_repacks(kill, wide_llama):
    kill(operations.Repack(wide_llama))


@kills(0, 7)
def test_repacks_whose_worker_is_killed(kill, wide_llama):
    kill(operations.Repack(wide_llama), "worker")


@kills(1, 10)
def test_imports(kill, tmp_path):
    kill(operations.Import(operations.other_apps_folder(tmp_path / "other")))


@kills(0, 8)
def test_imports_of_a_backup(kill, tmp_path):
    source = operations.other_apps_folder(tmp_path / "other")
    kill(operations.Import(operations.backup_of(source, tmp_path)))


@kills(1, 12)
def test_installs(kill, tmp_path):
    kill(operations.Install(tmp_path))


@kills(1, 12)
def test_migrations(kill, tmp_path):
    kill(operations.Migration(tmp_path))


@pytest.mark.skipif(sys.platform != "linux", reason="as vLLM and SGLang are")
@kills(0, 4)
def test_launches_of_a_server(kill, tiny_llama, tmp_path):
    kill(operations.Launch(repacked(tiny_llama, tmp_path), tmp_path))
