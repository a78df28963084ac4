"""From a command to its result. Each runs once unmeasured, so the disk's cache is warm."""

import http.client
import os
import subprocess
import time
from contextlib import closing, suppress

from modules.environments.bootstrap import own_recipe
from modules.paths import ROOT
from modules.progress import TerminalProgress
from tests.benchmarks.speed.client import Unfair
from tests.benchmarks.speed.rig import Q4_0
from tests.benchmarks.speed.table import SECONDS, Row, Target
from tests.support.browser import chromium_path
from tests.support.llama_server import free_port
from tests.support.product import COMMAND, OFFLINE, wait_until

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": ROOT}
# The page's script puts the cursor there once it can send.
IS_READY = "document.activeElement?.ariaLabel === 'Message'"


def start(rig):
    from playwright.sync_api import sync_playwright

    rig.stop()
    port, data = free_port(), rig.new_folder()
    with TerminalProgress() as progress:
        python = own_recipe("app").install(progress).python
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path(playwright.chromium))
        page = browser.new_page()
        sides = lambda _: _seconds_to_serve(page, port, data), lambda _: _seconds_to_import(python)
        for side in sides:
            side(None)
        ours, theirs = rig.in_turns(sides, tuple, 45)
    answering, usable = zip(*ours, strict=True)
    peer = "`import gradio`", theirs
    yield Row("From start to a usable page", usable, SECONDS, *peer, Target("at most", 1.5))
    yield Row("From start to the first answer from `/`", answering, SECONDS, *peer)


def commands(rig):
    def seconds(*arguments):
        began = time.perf_counter()
        subprocess.run([*COMMAND, *arguments], check=True, env=os.environ | OFFLINE, **QUIET)
        return time.perf_counter() - began

    rig.stop()
    library = "--model-dir", rig.gguf(Q4_0).parent, "--data-dir", rig.new_folder()
    for name, *others in ["--help"], ["list", *library]:
        seconds(name, *others)
        taken = [seconds(name, *others) for _ in rig.effort(4)]
        yield Row(f"`{name}`", taken, SECONDS, target=Target("under", 0.5))


def _seconds_to_import(python):
    """Without the time that it takes to exit."""
    began, command = time.perf_counter(), [python, "-u", "-c", "import gradio; print()"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        if not process.stdout.readline():
            raise Unfair("Gradio could not be imported.")
        return time.perf_counter() - began


def _seconds_to_serve(page, port, data):
    """Until `/` answers, and until the composer is ready in a browser that was open already."""
    flags = "--port", str(port), "--data-dir", data, "--no-browser"
    began = time.perf_counter()
    with subprocess.Popen([*COMMAND, *flags], env=os.environ | OFFLINE, **QUIET) as server:
        try:
            wait_until(lambda: server.poll() is not None or _answers(port))
            answering = time.perf_counter() - began
            page.goto(f"http://127.0.0.1:{port}/", wait_until="commit")
            page.wait_for_function(IS_READY, polling=20, timeout=120_000)
            usable = time.perf_counter() - began
            page.goto("about:blank")
        finally:
            server.terminate()
    return answering, usable


def _answers(port):
    with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/")
        return connection.getresponse().status == 200
