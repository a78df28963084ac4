"""What a start costs, counted in imports, requests and frames."""

import re
import sys

import pytest
from playwright.sync_api import expect

from modules.cli.parsing import COMMANDS, command, summary
from modules.environments.bootstrap import own_recipe
from modules.paths import ROOT
from tests.support.page import composer
from tests.support.product import loadstone
from tests.support.stage import staged

WORK = ("modules.services", "modules.serving", "modules.chat", "modules.evaluation", "asyncio")
LIBRARIES = ("gradio", "fastapi", "pydantic", "httpx2", "huggingface_hub", "psutil", "pynvml")
COUNT_FRAMES = """{
  const request = requestAnimationFrame;
  let asked = 0;
  window.requestAnimationFrame = (callback) => (asked++, request(callback));
  window.askedIn = async (frames) => {
    const before = asked;
    while (frames--) await new Promise(request);
    return asked - before;
  };
}"""


def imported_by(*words, data, python):
    """Of that Python alone: any that it hands over to does not inherit the option."""
    result = loadstone(*words, data=data, command=(python, "-v", ROOT / "server.py"))
    assert result.returncode == 0, result.stderr
    return set(re.findall(r"^import '([\w.]+)'", result.stderr, re.MULTILINE))


@pytest.mark.parametrize(
    ("word", "needed", "also_spared"),
    [
        ("--help", "modules.extensions.catalogue", ("modules.cli.run", "modules.cli.listing")),
        ("list", "modules.library.catalog", ("modules.extensions", "loaders.registry", "yaml")),
    ],
)
def test_a_quick_command_imports_none_of_the_apps_work(word, needed, also_spared, tmp_path):
    names = imported_by(word, data=tmp_path, python=own_recipe("app").environment.python)
    assert needed in names
    assert [name for name in names if name.startswith((*WORK, *LIBRARIES, *also_spared))] == []


def test_list_refuses_an_extension_that_is_not_there(tmp_path):
    result = loadstone("list", "--extensions", "absent", data=tmp_path)
    assert result.returncode == 2
    assert "absent" in result.stderr


def test_the_hand_over_to_a_known_environment_imports_none_of_set_up(tmp_path):
    loadstone("list", data=tmp_path)  # which leaves the note, if none has
    names = imported_by("list", data=tmp_path, python=sys.executable)
    ours = {name for name in names if name.startswith(("modules.", "loaders."))}
    entrance = {"modules.environments", "modules.environments.entrance"}
    assert ours == {*entrance, "modules.paths", "loaders.errors"}


def test_each_commands_help_is_read_without_importing_it():
    for name in ("", *COMMANDS):
        assert summary(name) == command(name).__doc__


def test_an_idle_page_asks_for_no_frames_and_a_second_visit_for_no_scripts(page, tmp_path):
    page.add_init_script(COUNT_FRAMES)
    with staged(tmp_path) as stage:
        for _ in range(2):
            page.goto(stage.url)
            expect(composer(page)).to_be_editable()
        assert any(page.evaluate("askedIn(10)") == 0 for _ in range(60))
        sizes = page.evaluate(
            """performance.getEntriesByType("resource")
                .filter((each) => each.name.includes("/assets/"))
                .map((each) => each.transferSize)"""
        )
    assert set(sizes) == {0}
