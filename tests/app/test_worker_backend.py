"""The app's end of a worker or a server, with a few lines of Python in its place."""

import sys
from types import SimpleNamespace

import pytest
from hypothesis import given

from loaders.errors import LoadstoneError
from modules.serving.servers.log import ServerLog
from modules.serving.worker import GARBLED, UPDATED, WorkerBackend
from tests.support.damage import damaged_bytes

LOG = b"\x1b[1mreading shards:  40% done\x1b[0m\nkey=secret\n(Core pid=7) ValueError: no rope\n"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('[1, {"$kind": "Newer"}]', UPDATED),
        ('[1, {"$kind": "Delta", "newer": 1}]', UPDATED),
        ("[1, {", GARBLED),
        ("[[], 1]", GARBLED),
    ],
)
def test_a_worker_that_is_not_understood_fails_its_requests_and_says_why(tmp_path, line, problem):
    script = f"input(); print({line!r}, flush=True); input()"
    environment = SimpleNamespace(
        lock=tmp_path / "lock", command=lambda _: [sys.executable, "-c", script], variables=dict
    )
    crashes = []
    backend = WorkerBackend(environment, {}, lambda _, problem: crashes.append(problem))
    with pytest.raises(LoadstoneError, match=problem):
        backend.tokenise("a")
    assert crashes == [problem]


@pytest.mark.parser
@given(damaged_bytes(LOG, LOG * 20))
def test_any_log_gives_a_share_and_a_short_cause_without_the_key(data):
    log = ServerLog("Starting", {"reading shards": "Loading"}, "secret")
    for line in data.decode(errors="replace").splitlines():
        log.add(line)
        assert 0 <= (log.progress.fraction or 0) <= 1
    message = log.failure(1).message
    assert (len(message) < 6000, "secret" in message) == (True, False)
