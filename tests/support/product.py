"""Runs Loadstone as its users do: `python server.py`, in another process."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from modules.library.address import Address
from modules.library.download import download_model
from modules.library.hub import Hub
from modules.paths import ROOT, cache_folder

COMMAND = (sys.executable, ROOT / "server.py")
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = cache_folder() / "test-models"
# No test may reach a real hub by accident.
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def real_model(repo):
    folder = MODELS / repo
    if not (folder / "config.json").is_file():
        download_model(Address(repo), MODELS, lambda _: None, Hub())
    return folder


def wait_until(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def loadstone(*arguments, data, command=COMMAND, env=OFFLINE, **options):
    return subprocess.run(
        [*command, *map(str, arguments), "--data-dir", data],
        capture_output=True,
        encoding="utf-8",
        env=os.environ | env,
        **options,
    )


def reply_from(*arguments, **options):
    result = loadstone("run", *arguments, "--json", "--threads", 1, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Server:
    def __init__(self, *arguments, data, port=0, threads=1, command=COMMAND, env=OFFLINE, cwd=None):
        self._log = Path(tempfile.mkdtemp(prefix="server-log-"), "log.txt")
        flags = ["--port", port, "--data-dir", data, "--threads", threads]
        flags += [] if "BROWSER" in env else ["--no-browser"]
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, [*arguments, *flags])],
                stdout=log,
                stderr=log,
                env=os.environ | env,
                cwd=cwd,
            )
        wait_until(lambda: "running at" in self.log or self.process.poll() is not None, 1800)
        assert self.process.poll() is None, self.log
        self.url, self.port = re.search(r"running at (\S+:(\d+))", self.log).groups()
        self.http = httpx2.Client(base_url=self.url, timeout=300, trust_env=False)

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def chat(self, text, **fields):
        body = {"messages": [{"role": "user", "content": text}], "temperature": 0, **fields}
        return self.http.post("/v1/chat/completions", json=body)

    def model_state(self):
        return self.http.get("/health").json()["model_state"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
