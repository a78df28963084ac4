"""The app's end of a worker, with a few lines of Python in the worker's place."""

import sys
from types import SimpleNamespace

import pytest

from loaders.errors import LoadstoneError
from modules.serving.worker import UPDATED, WorkerBackend


@pytest.mark.parametrize("event", ['{"$kind": "Newer"}', '{"$kind": "Delta", "newer": 1}'])
def test_a_worker_from_after_an_update_fails_its_requests_and_says_why(tmp_path, event):
    script = f"input(); print('[1, {event}]', flush=True); input()"
    environment = SimpleNamespace(
        lock=tmp_path / "lock", command=lambda _: [sys.executable, "-c", script], variables=dict
    )
    crashes = []
    backend = WorkerBackend(environment, {}, lambda _, problem: crashes.append(problem))
    with pytest.raises(LoadstoneError, match=UPDATED):
        backend.tokenise("a")
    assert crashes == [UPDATED]
