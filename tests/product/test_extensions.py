"""The guide's examples, as they are printed, on a real model."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from modules.paths import ROOT
from tests.support.extensions import write_extension
from tests.support.guide import write_examples
from tests.support.page import button, composer, open_tab, replies, turn
from tests.support.product import Server, loadstone, reply_from, wait_until

CAPITAL = "What is the capital of France?"
# Each reply must spell its own question, which shared state would scramble.
ECHO = """
    @hook
    def logits_processor(request, tokenizer):
        text = request.messages[-1].content
        wanted = iter(tokenizer.encode(text))
        def process(token_ids, logits):
            logits[next(wanted, min(request.end_ids))] = 1000
            return logits
        return process if text.startswith("Echo") else None
"""


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    write_examples("extensions.md", data / "extensions")
    write_extension(data / "extensions/echo", worker=ECHO)
    write_extension(data / "extensions/needy", worker="\nimport no_such_package")
    (data / "presets").mkdir()
    (data / "presets/Balanced.yaml").write_text("temperature: 0\nmax_tokens: 12")
    return data


@pytest.fixture(scope="module")
def run(small_model, data):
    return lambda text, *flags: reply_from(small_model, text, *flags, data=data)


def text_of(response):
    return response.json()["choices"][0]["message"]["content"]


def switch(page, title, is_on):
    open_tab(page, "Extensions")
    control = page.get_by_role("switch", name=title, exact=True)
    control.click()
    expect(control).to_have_attribute("aria-checked", str(is_on).lower())


@pytest.mark.parametrize("loader", ["llama.cpp", "transformers"])
def test_the_smallest_extension_changes_the_reply_everywhere(page, small_model, data, loader):
    flags = "--loader", loader, "--extensions", data / "extensions/no_paris", "echo"
    with Server("--model", small_model, *flags, data=data) as server:
        changed = text_of(server.chat(CAPITAL))
        assert " Paris" not in changed
        texts = ["Echo one two three four five", "Echo red green blue black white"]
        assert [text_of(each) for each in ThreadPoolExecutor().map(server.chat, texts)] == texts
        page.goto(server.url)
        turn(page, CAPITAL, 1)
        expect(replies(page)).to_have_text(changed)
        switch(page, "No paris", False)
        assert " Paris" in text_of(server.chat(CAPITAL))
        open_tab(page, "Chat")
        button(page, "Regenerate").click()
        expect(replies(page)).to_contain_text("is Paris")


def test_the_page_shows_what_extensions_add_and_what_went_wrong(page, small_model, data):
    with Server("--model", small_model, "--extensions", "counter", "needy", data=data) as server:
        page.goto(server.url)
        expect(page.locator("body")).to_have_attribute("data-counter", "ready")
        expect(composer(page)).to_have_css("font-style", "italic")
        switch(page, "Token colours", True)
        open_tab(page, "Chat")
        turn(page, CAPITAL, 1)
        expect(replies(page)).to_have_text("The capital of France is Paris.")
        assert '%  " Paris"' in replies(page).get_by_text("Paris").get_attribute("data-tip")
        expect(page.locator(".message .note")).to_contain_text("needs the package no_such_package")
        assert "no_such_package" in server.log

        switch(page, "Token colours", False)
        expect(page.get_by_role("group", name="Needy")).to_contain_text("no_such_package")
        counter = page.get_by_role("group", name="Word counter")
        assert server.http.get("/extensions/counter/count?text=ab cd").json() == {"count": 2}
        counter.get_by_text("Settings").click()
        counter.get_by_label("Unit").select_option("letters")
        counter.get_by_role("button", name="Save").click()
        expect(page.get_by_text("Settings saved")).to_be_visible()
        assert server.http.get("/extensions/counter/count?text=ab cd").json() == {"count": 4}
        open_tab(page, "Word counter")
        page.get_by_label("Text to count").fill("abc de")
        button(page, "Count them").click()
        expect(page.get_by_label("Count", exact=True)).to_have_value("5")

        switch(page, "Word counter", False)
        expect(page.get_by_role("tab", name="Word counter")).to_have_count(0)
        expect(page.locator("#composer textarea")).to_have_css("font-style", "normal")
        assert server.http.get("/extensions/counter/count?text=a").status_code == 404


def test_a_broken_tab_route_or_script_is_named_and_the_app_runs(page, tmp_path):
    tab = "tab():\n import gradio as gr, sys\n "
    code = {
        "tab": tab + "with gr.Row(): gr.Button('Half'); 1 / 0",
        "loose": tab + "gr.Button().click(str, gr.Textbox(render=False))",
        "cancels": tab + "b = gr.Button(); b.click(None, cancels=b.click(str, queue=False))",
        "garbled": tab + "gr.Markdown('\\ud800')",
        "quits": tab + "gr.Button('Quit').click(lambda: sys.exit(4))",
        "streams": tab + "\n async def f(t): yield t * 2; 1 / 0\n"
        " t = gr.Textbox('a', label='Doubled'); gr.Button('Double').click(f, t, t)",
        "styles": "css(): return ['a {}']",
        "starts": "routes(router): router.add_event_handler('startup', lambda: 1 / 0)",
        "a{b}": "routes(router): router.get('/x')(lambda: 1)",
        "route": "routes(router): router.get('/x')(lambda: 1 / 0)",
        "script": "js(): return '</script> nonsense('",
    }
    folders = [write_extension(tmp_path / k, app=f"\n@hook\ndef {v}") for k, v in code.items()]
    with Server("--extensions", *folders, data=tmp_path / "data") as server:
        error = server.http.get("/extensions/route/x").json()["error"]["message"]
        assert "route failed" in error
        page.goto(server.url)
        wait_until(lambda: page.wait_for_timeout(50) or "script failed" in server.log)
        open_tab(page, "Quits")
        button(page, "Quit").click()
        expect(page.get_by_text("The extension quits failed")).to_be_visible()
        open_tab(page, "Streams")
        button(page, "Double").click()
        expect(page.get_by_label("Doubled")).to_have_value("aa")
        wait_until(lambda: "streams failed" in server.log)
        open_tab(page, "Extensions")
        causes = {"Tab": "Zero", "Route": "Zero", "Script": "SyntaxError", "Loose": "outside"}
        causes |= {"Cancels": "queue", "Garbled": "Unicode", "Quits": "SystemExit: 4"}
        causes |= {"Styles": "not text", "Starts": "event handlers", "A{b}": "cannot have a {"}
        for name, cause in causes.items():
            expect(page.get_by_role("group", name=name, exact=True)).to_contain_text(cause)


def test_a_sampler_of_an_extension_has_a_flag_and_a_stop_condition(run):
    reply = run("Tell me a story.", "--runner-up-skip", 1, "--extensions", "runner_up")
    plain = run("Tell me a story.", "--max-tokens", 99, "--extensions", "runner_up")
    assert reply["text"].split()[0] != plain["text"].split()[0]
    assert (plain["finish_reason"], plain["text"].count(".")) == ("stop", 1)


def test_the_cache_and_chat_examples(small_model, data):
    flags = "--ctx-size", 128, "--extensions", "thrifty", "postcard"
    with Server("--model", small_model, *flags, data=data) as server:
        stream = server.chat("What is the capital of FR?", stream=True).text
        chunks = [json.loads(line[6:]) for line in stream.split("\n\n") if "{" in line]
        streamed = "".join(each["choices"][0]["delta"].get("content", "") for each in chunks)
        assert streamed == text_of(server.chat(CAPITAL))
        assert streamed.endswith("Paris. Wish you were here!")
        assert server.chat("Hi", character="Concierge").status_code == 200
        assert server.chat("word " * 80).status_code == 200
        assert "failed" not in server.log
    miss, hit, *_ = (data / "extensions/thrifty/hits.log").read_text().splitlines()
    assert int(miss.split()[0]) == 0 < int(hit.split()[0])


def test_an_extension_adds_a_card_format(data, tmp_path):
    (card := tmp_path / "ivo.postcard").write_text("Ivo\nA ferryman.")
    assert loadstone("import", card, data=data).returncode == 1
    assert loadstone("import", card, "--extensions", "postcard", data=data).returncode == 0
    exported = json.loads(loadstone("export", "character", "Ivo", data=data).stdout)
    assert exported["data"]["description"] == "A ferryman."


def test_a_pip_package_is_found_by_its_entry_point(data, tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--no-index"]
    package = data / "extensions/shout_package"
    subprocess.run([*install, "--target", tmp_path, package], check=True, capture_output=True)
    code = (
        "from pathlib import Path; from modules.services import Services\n"
        "shout = Services(Path('absent')).extensions.named('shout')\n"
        "print(shout.manifest.version, shout.ask('change_output', str, text='hi', turn=None))"
    )
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, cwd=ROOT).split() == [
        b"1.2",
        b"HI",
    ]


def test_a_new_extension_passes_its_test_and_works(small_model, data, run):
    folder = Path(loadstone("extensions", "new", "plain", data=data).stdout.strip())
    assert loadstone("extensions", "new", "plain", data=data).returncode == 1
    assert "Ran 2 tests" in loadstone("extensions", "test", "plain", data=data, check=True).stderr
    shown = run("Hi", "--show-prompt", "--extensions", "plain")
    assert "Answer in plain words." in shown["prompt"]
    assert run("Hi", "--extensions", "plain")["warnings"] == []
    worker = folder / "worker.py"
    worker.write_text(worker.read_text().replace("-inf", "inf"))
    assert loadstone("extensions", "test", "plain", data=data).returncode == 1


def test_the_command_lists_and_switches_them(tmp_path):
    write_extension(tmp_path / "extensions/broken", app="\n1 / 0")
    loadstone("extensions", "enable", "broken", data=tmp_path, check=True)
    loadstone("extensions", "disable", "dry_xtc", data=tmp_path, check=True)
    listed = json.loads(loadstone("extensions", "--json", data=tmp_path).stdout)["extensions"]
    rows = {row["name"]: (row["enabled"], row["problem"]) for row in listed}
    assert rows["broken"] == (True, "ZeroDivisionError: division by zero (app.py, line 2)")
    assert (rows["dry_xtc"], rows["character_cards"]) == ((False, None), (True, None))
