import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect, sync_playwright

from tests.support.browser import chromium_path


@pytest.fixture(scope="session")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        path = chromium_path(playwright.chromium)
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
