"""Receipts and a lock on the page and in the API of a real server, and what they leave on disk."""

import json
import re
import sqlite3
import zlib
from contextlib import closing, suppress

import pytest
from playwright.sync_api import expect

from modules.services import Services
from tests.support.page import button, open_tab, turn
from tests.support.product import OFFLINE, Server, loadstone

SECRET = "quagga"
WRITTEN_HERE = (".yaml", ".lock")
BRIEF = "max_tokens: 30\nban_eos_token: true\nregex: (quagga [a-z]{3} )+\n"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="module")
def server(tiny_llama, home):
    (home / "temp").mkdir()
    (presets := home / "data" / "presets").mkdir(parents=True)
    (presets / "brief.yaml").write_text(BRIEF)
    (presets / ".names.json").write_text('{"default": "brief"}')
    env = OFFLINE | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(home / "temp"))
    flags = "--deterministic", "--threads", 1, "--top-k", 17, "--output", home / "tiny.lock"
    assert not loadstone("lock", tiny_llama, *flags, data=home / "data").returncode
    with Server("--lock", home / "tiny.lock", data=home / "data", env=env) as server:
        yield server


def holding(folder, text):
    """The files that have it: as it is, in UTF-16, or in a compressed value of a database."""

    def contents(file):
        yield file.read_bytes()
        if file.suffix == ".db":
            with closing(sqlite3.connect(file)) as database:
                dump = "".join(database.iterdump())
            for blob in re.findall(r"X'(\w+)'", dump):
                with suppress(zlib.error):
                    yield zlib.decompress(bytes.fromhex(blob))

    forms = text.encode(), text.encode("utf-16-le")
    files = (
        path for path in folder.rglob("*") if path.is_file() and path.suffix not in WRITTEN_HERE
    )
    return {f.name for f in files for data in contents(f) if any(form in data for form in forms)}


def test_api_traffic_and_a_temporary_chat_leave_no_text_though_it_is_replayed(server, page, home):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(server.url)
    button(page, "Temporary chat").click()
    expect(page.locator("#temporary")).to_be_visible()
    turn(page, f"A {SECRET}?", 1)
    button(page, "Receipt").click()
    expect(page.locator(".slip")).to_contain_text("Deterministic")
    button(page, "Copy the receipt").click()
    assert json.loads(page.evaluate("navigator.clipboard.readText()"))["source"] == "chat"
    button(page, "Replay").click()
    expect(page.locator(".outcome")).to_have_text("The reply is identical.", timeout=60_000)
    button(page, "Receipt").click()
    expect(page.locator(".slip")).to_have_count(0)

    said = [{"role": "user", "content": SECRET}]
    for route, body in (
        ("chat/completions", {"messages": said, "stop": [f"{SECRET}!"], "n": 2}),
        ("completions", {"prompt": SECRET}),
        ("messages", {"messages": said, "system": SECRET, "model": "any"}),
    ):
        answer = server.http.post(f"/v1/{route}", json=body | {"max_tokens": 20})
        assert SECRET in answer.text  # the model wrote it too
        receipt = server.http.get(f"/manage/receipts/{answer.json()['receipts'][0]}")
        assert (receipt.json()["keeps_prompt"], SECRET in receipt.text) == (False, False)
    assert server.http.get("/manage/receipts/0123").status_code == 404
    assert (holding(home, SECRET), SECRET in server.log) == (set(), False)

    server.chat("okapi " * 9, store=True)
    assert holding(home, "okapi") == {"receipts.db"}  # so the search can find what is there


def test_a_replay_that_differs_shows_where_and_why_and_can_be_cancelled(server, page, home):
    page.goto(server.url)
    turn(page, "Hello", 1)
    with closing(sqlite3.connect(home / "data" / "loadstone.db")) as database, database:
        ((packed,),) = database.execute("SELECT texts FROM receipts")
        other = zlib.decompress(packed).replace(b"(quagga [a-z]{3} )+", b"quagga <b>x</b>")
        database.execute("UPDATE receipts SET texts = ?", (zlib.compress(other),))
    button(page, "Receipt").click()
    page.route("**/replay", lambda route: None, times=1)  # as if the model were slow to load
    button(page, "Replay").click()
    button(page, "Cancel the replay").click()
    expect(page.locator(".outcome")).to_have_text("The replay was cancelled.")
    button(page, "Replay").click()
    expect(page.locator(".outcome")).to_contain_text("differs from token", timeout=60_000)
    expect(page.locator(".diverged mark")).to_have_count(2)
    expect(page.locator(".diverged dd").last).to_contain_text("quagga <b>x</b>")
    expect(page.locator(".changes")).to_contain_text("sampling.regex")


def test_the_page_shows_the_lock_and_the_notebook_keeps_to_it(server, page, home):
    page.goto(server.url)
    assert "UserWarning" not in server.log  # as Gradio gives for a handler that it cannot call
    expect(page.locator("#model").get_by_title("Locked by tiny.lock")).to_be_visible()
    open_tab(page, "Models")
    expect(page.locator("#settings")).to_contain_text("locked by tiny.lock")
    button(page, "See its samplers").click()
    expect(page.get_by_label("Top-k", exact=True)).to_have_value("17")
    open_tab(page, "Notebook")
    expect(page.get_by_label("Notebook preset")).to_have_value("tiny.lock")
    button(page, "Generate").click()
    expect(page.locator("#notebook")).to_contain_text("Added")
    newest = Services(home / "data").ledger.latest(1)[0]
    assert (newest.source, newest.making["sampling"]["top_k"]) == ("notebook", 17)


def test_a_model_from_outside_the_library_keeps_its_name_once_unloaded(server):
    server.http.post("/manage/unload", json={})
    answer = server.chat("Hi", model="tiny-llama").json()
    receipt = server.http.get(f"/manage/receipts/{answer['receipts'][0]}").json()
    assert (answer["model"], receipt["sampling"]["top_k"]) == ("tiny-llama", 17)
