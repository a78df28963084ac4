"""Comparing as users do it: the command, the Benchmarks tab, and the check on an upgrade."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.product.test_loaders import pin, product  # noqa: F401
from tests.support.engines import environment_of
from tests.support.page import button, open_tab
from tests.support.product import Server, loadstone, reply_from
from tests.support.wheels import write_wheel

# llama.cpp under another name, in small environments of its own. Version 2 has a fault.
SPEC = """
from dataclasses import replace
from loaders.engines.llama_cpp.spec import SPEC as REAL
from loaders.registry import Build, EngineSpec

builds, module = lambda _: [Build("plain", 25)], "loaders.engines.sample.engine"
engine = EngineSpec(module, ("sample",), builds, "import sample", "pass")
SPEC = replace(REAL, id="sample", aliases=(), engine=engine)
"""
ENGINE = """
import sample
from loaders.engines.llama_cpp import engine as real

def open_engine(load, report):
    engine = real.open_engine(load, report)
    forward, scale = engine.forward, 0.5 if sample.VERSION == "2" else 1
    engine.forward = lambda runs: [rows * scale for rows in forward(runs)]
    return engine
"""


@pytest.fixture
def upgradable(product, tiny_llama, tmp_path):  # noqa: F811
    """The model has replied on version 1, and version 2 is pinned."""
    root = tmp_path / "product"
    (root / "loaders/engines/sample/spec.py").write_text(SPEC)
    (root / "loaders/engines/sample/engine.py").write_text(ENGINE)
    for version in "123":
        write_wheel(tmp_path, "sample", version, sees=environment_of("llama.cpp").packages)
    loadstone("loaders", "remove", "llama.cpp", **product)
    loadstone("loaders", "install", "sample", **product)
    model = shutil.copytree(tiny_llama, tmp_path / "data/models/mine")
    reply_from(model, "Hi", "--loader", "sample", "--max-tokens", 1, "--ctx-size", 200, **product)
    pin(root, 2)
    return product


def version(output):
    return json.loads(output)["loaders"][0]["versions"]["sample"]


@pytest.mark.long
def test_the_page_compares_an_upgrade_before_it_switches(page, upgradable):
    sample = page.get_by_role("group", name="sample", exact=True)
    with Server(**upgradable) as server:
        page.goto(server.url)
        open_tab(page, "Loaders")
        button(page, "Upgrade sample").click()
        button(page, "Compare the old and new sample").click()
        expect(sample.get_by_role("status")).to_contain_text("Different")
        expect(sample.get_by_role("row", name="loader.packages.sample 1 2")).to_be_visible()
        button(page, "Stay with the old sample").click()
        expect(button(page, "Upgrade sample")).to_be_visible()
        expect(sample).not_to_contain_text("sample 2")


def test_the_tab_compares_exports_and_keeps_a_history(page, tiny_llama, tmp_path):
    result = page.get_by_role("region", name="The comparison")
    shutil.copytree(tiny_llama, tmp_path / "models/mine")
    with Server(data=tmp_path) as server:
        page.goto(server.url)
        open_tab(page, "Benchmarks")
        page.get_by_label("Other settings of side B").fill("cache=q4")
        button(page, "Compare").click()
        expect(page.get_by_text("There is no load setting 'cache'")).to_be_visible()
        page.get_by_label("Other settings of side B").fill("ctx_size=512 gpu_layers=0")
        page.get_by_label("Cache type of side B").select_option("q4")
        page.get_by_label("Most tokens in a reply").fill("4")
        file = {"name": "<i>.txt", "mimeType": "text/plain", "buffer": b"<img src=x>"}
        page.get_by_label("Your prompts").set_input_files(file)
        expect(page.get_by_text("Both answer <i>.txt (1)")).to_be_visible()
        button(page, "Compare").click()
        expect(result.get_by_role("row", name="plan.cache_type f16 q4")).to_be_visible()
        expect(result).to_contain_text("<img src=x>")
        with page.expect_download() as download:
            button(page, "Export the comparison as Markdown").click()
        assert "| plan.cache_type | f16 | q4 |" in download.value.path().read_text("utf-8")
        page.on("dialog", lambda dialog: dialog.accept())
        saved = page.get_by_role("region", name="Saved comparisons")
        saved.get_by_role("button", name="Delete mine").click()
        expect(result).to_have_count(0)


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_the_command_compares_an_upgrade_before_it_switches(upgradable, tmp_path):
    upgrade = "loaders", "upgrade", "sample", "--json"

    def on_a_terminal(typed):
        ours, theirs = os.openpty()
        command = [*upgradable["command"], *upgrade, "--data-dir", upgradable["data"]]
        streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=os.environ | upgradable["env"], **streams) as process:
            os.write(ours, typed)
            shown = b""
            while not re.search(rb"as it was|answers differ|Error", shown):
                shown += os.read(ours, 4096)
            output = process.stdout.read()
        os.close(ours), os.close(theirs)
        return version(output), shown.decode()

    refused = loadstone(*upgrade, "--compare", **upgradable)
    assert (refused.returncode, "so sample stays as it was" in refused.stderr) == (1, True)
    current, shown = on_a_terminal(b"\n\n")
    assert (current, "Compare them on mine first?" in shown, "[y/N]" in shown) == ("1", True, True)
    assert on_a_terminal(b"n\n")[0] == "2"

    loadstone("loaders", "rollback", "sample", **upgradable)
    unasked = loadstone(*upgrade, **upgradable)
    advice = re.search(r"`loadstone compare MODEL (--environments \S+)`", unasked.stderr)[1].split()
    after = loadstone("compare", "mine", *advice, "--max-tokens", 2, "--json", **upgradable)
    assert (version(unasked.stdout), json.loads(after.stdout)["verdict"]["kind"]) == (
        "2",
        "different",
    )

    loadstone("loaders", "rollback", "sample", **upgradable)
    pin(tmp_path / "product", 3)
    assert version(loadstone(*upgrade, "--compare", "mine", **upgradable).stdout) == "3"


def test_the_command_takes_flags_for_both_sides_and_for_each(tiny_llama, tmp_path):
    def compare(*flags):
        return loadstone("compare", tiny_llama, "--threads", 1, *flags, data=tmp_path)

    sampled = "--temperature", 1.5, "--seed", 7, "--max-tokens", 5, "--json"
    result = compare("--loaders", "llama.cpp,llama.cpp", "--b", "quantise=4bit", *sampled)
    found = json.loads(result.stdout)
    assert "plan.quantise" in [each["name"] for each in found["differences"]]
    assert (found["seed"], found["sides"][1]["making"]["sampling"]["temperature"]) == (7, 1.5)
    assert (len(found["exchanges"]), found["agreement"]["kl_mean"] > 0) == (8, True)
    assert [compare(*wrong).returncode for wrong in ([], ["--loaders", "llama.cpp"])] == [2, 2]
