"""Loaders as users manage them, in a copy of the product with a cache and a loader of its own."""

import json
import re
import shutil
import socket
import sys

import psutil
import pytest
from playwright.sync_api import expect

from modules.paths import ROOT
from tests.support.engines import environment_of
from tests.support.hqq_models import hqq_model
from tests.support.page import button, turn
from tests.support.product import OFFLINE, Server, loadstone, reply_from
from tests.support.wheels import write_wheel

SPEC = """
from loaders.engines.remote.spec import SPEC as REMOTE
from loaders.registry import Build, EngineSpec, LoaderSpec

engine = EngineSpec("sample", ("sample",), lambda _: [Build("plain", 25)], "import sample", "pass")
SPEC = LoaderSpec("sample", REMOTE.assess, REMOTE.footprint, engine)
"""


@pytest.fixture
def product(tmp_path, hub):
    """Transformers is installed, and llama.cpp is not."""
    root, environments = tmp_path / "product", tmp_path / "cache/environments"
    for part in ("loaders", "modules", "presets", "requirements"):
        shutil.copytree(ROOT / part, root / part)
    shutil.copy(ROOT / "server.py", root)
    (root / "loaders/engines/sample").mkdir()
    (root / "loaders/engines/sample/__init__.py").touch()
    (root / "loaders/engines/sample/spec.py").write_text(SPEC)
    for path in (root / "loaders/engines/llama_cpp/spec.py", root / "loaders/torch_builds.py"):
        absent = f'WHEELS = "{hub.url}/o/wheels/tree"'
        path.write_text(re.sub(r'WHEELS = ".*"', absent, path.read_text()))
    pin(root, 1)
    for version in "12":
        write_wheel(tmp_path, "sample", version)
    environments.mkdir(parents=True)
    real = environment_of("transformers")
    for name in (real.folder.name, real.record.torch):
        (environments / name).symlink_to(real.folder.with_name(name))
    start = f"import sys; sys.path.insert(0, {str(root)!r}); import server; sys.exit(server.main())"
    packages = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    return {
        "command": (sys.executable, "-I", "-c", start),
        "env": OFFLINE | packages | {"LOADSTONE_CACHE": str(environments.parent)},
        "data": tmp_path / "data",
    }


def pin(root, version):
    (root / "requirements/sample.txt").write_text(f"sample=={version}\n")


def test_the_commands_install_upgrade_roll_back_and_remove(product, tmp_path):
    def loaders(*arguments, status=0):
        result = loadstone("loaders", *arguments, "--json", **product)
        assert result.returncode == status, result.stderr
        loaders.said = result.stderr
        listed = json.loads(result.stdout or '{"loaders": []}')["loaders"]
        return next((each for each in listed if each["loader"] == "sample"), None)

    assert (loaders()["installed"], loaders()["install_mib"]) == (False, 25)
    assert loaders("install", "Sample")["versions"] == {"sample": "1"}
    assert loaders.said.startswith("Installing sample takes about 25 MiB")
    pin(tmp_path / "product", 3)
    loaders("upgrade", "sample", status=1)
    assert re.search(r"Nothing about sample has changed.*sample==3.*the log is", loaders.said)
    pin(tmp_path / "product", 2)
    assert (loaders()["versions"], loaders()["can_upgrade"]) == ({"sample": "1"}, True)
    assert loaders("upgrade", "sample")["versions"] == {"sample": "2"}
    assert loaders("rollback", "sample")["versions"] == {"sample": "1"}
    assert not loaders("remove", "sample")["installed"]
    assert not list(tmp_path.glob("cache/environments/sample-*/"))
    for wrong in (
        ["install"],
        ["install", "nothing"],
        ["upgrade", "sample", "--old"],
        ["--compare"],
    ):
        loaders(*wrong, status=2)


def test_a_load_goes_on_without_a_loader_that_cannot_be_installed(product, tiny_llama):
    result = loadstone("run", tiny_llama, "Hi", "--max-tokens", 2, "--threads", 1, **product)
    assert result.returncode == 0, result.stderr
    assert re.search(r"Installing llama\.cpp, about \d+ MiB", result.stderr)
    assert re.search(r"with transformers(?s:.*)Not llama\.cpp: It .*installed", result.stderr)

    loadstone("loaders", "remove", "llama.cpp", **product)
    refused = loadstone("run", tiny_llama, "Hi", "--loader", "llama.cpp", **product)
    assert "loaders install llama.cpp" in refused.stderr
    assert "Installing" not in refused.stderr
    assert reply_from(tiny_llama, "Hi", "--max-tokens", 2, **product)["text"]


def test_the_app_is_usable_while_a_loader_installs(page, product, tiny_llama, tmp_path):
    def row(name):
        return page.get_by_role("group", name=name, exact=True)

    with socket.create_server(("127.0.0.1", 0)) as silent:  # an index that never answers
        product["env"] |= {
            "PIP_NO_INDEX": "0",
            "PIP_INDEX_URL": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "PIP_DEFAULT_TIMEOUT": "600",
        }
        with Server("--model", tiny_llama, "--ctx-size", 100, **product) as server:
            assert "It is still being installed" in server.log
            page.goto(server.url)
            turn(page, "Hi", 1)
            page.get_by_role("tab", name="Loaders").click()
            expect(row("llama.cpp").get_by_role("progressbar")).to_be_visible()
            row("llama.cpp").get_by_text("Log", exact=True).click()
            expect(row("llama.cpp").locator(".log")).to_contain_text("pip")
            page.on("dialog", lambda dialog: dialog.accept())
            button(page, "Remove transformers").click()
            expect(page.get_by_text("Unload that first")).to_be_visible()
            children = psutil.Process(server.process.pid).children()
            assert any("pip" in child.cmdline() for child in children)
        assert not psutil.wait_procs(children, timeout=30)[1]


def test_one_click_installs_upgrades_and_rolls_back(page, product, tmp_path):
    loadstone("loaders", "remove", "llama.cpp", **product)
    sample = page.get_by_role("group", name="sample", exact=True)

    def open_loaders(server):
        page.goto(server.url)
        page.get_by_role("tab", name="Loaders").click()

    with Server(**product) as server:
        open_loaders(server)
        expect(button(page, "Install sample")).to_have_text("Install, 25 MiB")
        button(page, "Install sample").click()
        expect(sample).to_contain_text("sample 1")
    pin(tmp_path / "product", 2)
    with Server(**product) as server:
        open_loaders(server)
        button(page, "Upgrade sample").click()
        button(page, "Switch to the new sample").click()
        expect(button(page, "Roll back sample")).to_be_visible()
        expect(sample).to_contain_text("sample 2")
        button(page, "Roll back sample").click()
        expect(sample).to_contain_text("sample 1")


def test_a_model_offers_the_loader_that_it_needs(page, product, tiny_llama, tmp_path):
    model = shutil.copytree(hqq_model(tiny_llama), tmp_path / "data/models/packed")
    refused = loadstone("run", model, "Hi", **product)
    assert re.search(r"loaders install hqq.*\n.*llama\.cpp: .*approximate.*\n$", refused.stderr)
    with Server(**product) as server:
        page.goto(server.url)
        page.get_by_role("tab", name="Models").click()
        button(page, "Load packed").click()
        button(page, "Install hqq").click()
        expect(page.get_by_role("group", name="hqq")).to_contain_text("Nothing has changed")


def test_repacks_are_seen_and_cleared(page, tiny_llama, tmp_path):
    def repacks(*arguments):
        return json.loads(loadstone("repacks", *arguments, "--json", data=tmp_path).stdout)

    with Server("--model", tiny_llama, data=tmp_path) as server:
        assert [(r["model"], r["kind"]) for r in repacks()["repacks"]] == [("tiny-llama", "exact")]
        page.goto(server.url)
        page.get_by_role("tab", name="Loaders").click()
        page.get_by_label("Budget in GiB").first.fill("2.5")
        button(page, "Set the budget for repacks").click()
        expect(page.locator("#repacks")).to_contain_text("of 2.5 GiB")
        button(page, "Delete the repack of tiny-llama").click()
        expect(page.locator("#repacks")).not_to_contain_text("tiny-llama")
    assert repacks() == {"budget_bytes": 2.5 * 2**30, "size_bytes": 0, "repacks": []}
    assert loadstone("repacks", "--budget", "lots", data=tmp_path).returncode == 2
