import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect, sync_playwright

BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "microsoft-edge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        path = next(filter(None, map(shutil.which, BROWSERS)), playwright.chromium.executable_path)
        if not Path(path).exists():
            subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"])
        try:
            chromium = playwright.chromium.launch(executable_path=path)
        except Error as error:
            problem = f"THE BROWSER TESTS DID NOT RUN. Install Chromium. {error}"
            if os.environ.get("CI"):
                pytest.fail(problem)
            warnings.warn(problem, stacklevel=1)
            pytest.skip(problem)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    """Fails the test if the page raises, or asks another host for anything."""
    faults = []
    context = browser.new_context(viewport={"width": 1280, "height": 800})
    context.on("weberror", lambda fault: faults.append(fault.error))
    context.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
    yield context.new_page()
    context.close()
    assert faults == []
