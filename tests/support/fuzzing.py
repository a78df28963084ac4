"""Runs Schemathesis on a server's own description. Its process imports this file for the hooks.

The server must be offline or use a mock hub, since generated names are looked up there.
"""

import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from modules.paths import ROOT

CONFIG = """
[checks]
enabled = false
response_schema_conformance.enabled = true
not_a_server_error.enabled = true
# 502 and 503 are answers: the hub has no such model, or none is loaded.
not_a_server_error.expected-statuses = ["2xx", "3xx", "4xx", "502", "503"]
"""
NAMES = {"chat": "tiny-llama", "/v1/embeddings": "tiny-embedder"}
NAMES |= dict.fromkeys(("/manage/downloads", "/manage/hub/files"), "owner/tiny")
REPLY_ROUTES = ("/v1/chat/completions", "/v1/completions", "/v1/messages")
# A named loader is tried even if it does not fit, so these stay within the machine's means.
MOST = {"ctx_size": 512, "threads": 1}


def fuzz(server, examples, phases):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "schemathesis.toml").write_text(CONFIG, encoding="utf-8")
        flags = f"--seed 1 --max-examples {examples} --phases {phases} --request-timeout 300"
        flags += " --generation-database none --suppress-health-check all --no-color"
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        env = {"SCHEMATHESIS_HOOKS": __name__, "PYTHONPATH": str(ROOT)}
        result = subprocess.run(
            [*command, *flags.split()],
            cwd=folder,
            env=os.environ | env | {"NO_PROXY": "*", "PYTHONUTF8": "1"},
            capture_output=True,
            encoding="utf-8",
        )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def before_call(context, case, kwargs):
    """Most bodies are mended in part, or they would all end at the first check."""
    if not isinstance(body := case.body, dict):
        return
    chance = random.Random(ascii(body))
    if case.path in REPLY_ROUTES and chance.random() < 0.7:
        for name in body.keys() - {"messages", "prompt", "max_tokens"} if len(body) > 8 else ():
            if random.Random(ascii([name, body[name]])).random() < 0.7:
                del body[name]
        if "messages" in body and chance.random() < 0.7:
            body["messages"] = [{"role": "user", "content": "Hi"}]
    if case.path in REPLY_ROUTES and body.get("max_tokens") is None:
        body["max_tokens"] = 16
    if (
        not case.path.startswith(("/manage/downloads/", "/manage/hub/search"))
        and chance.random() < 0.8
    ):
        body["model"] = NAMES.get(case.path, NAMES["chat"])
    if isinstance(options := body.get("options"), dict):
        for name, most in MOST.items():
            if isinstance(options.get(name), int | float) and options[name] > most:
                options[name] = most


if os.environ.get("SCHEMATHESIS_HOOKS") == __name__:
    import schemathesis

    schemathesis.hook(before_call)
