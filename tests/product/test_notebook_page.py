"""The Notebook tab in a real browser. The test writes in the model's place, but for the first."""

import re
import shutil

import pytest
from playwright.sync_api import expect

from loaders.protocol import Failure
from tests.support.page import button, open_tab
from tests.support.stage import staged


@pytest.fixture(scope="module")
def real_stage(tmp_path_factory, tiny_llama):
    with staged(tmp_path_factory.mktemp("data"), tiny_llama, ctx_size=128) as stage:
        yield stage


@pytest.fixture
def stage(real_stage, monkeypatch):
    shutil.rmtree(real_stage.services.notebooks.folder, ignore_errors=True)
    monkeypatch.setattr(real_stage.backend, "generate", real_stage.generate)
    return real_stage


def editor(page):
    return page.get_by_role("textbox", name="Notebook text")


def title(page):
    return page.get_by_role("textbox", name="Notebook name")


def visit(page, stage):
    page.goto(stage.url)
    open_tab(page, "Notebook")
    expect(editor(page)).to_be_editable()
    return page


def write(page, text):
    editor(page).fill(text)
    expect(page.locator(".saving")).to_have_text("Saved")


def files(stage):
    folder = stage.services.notebooks.folder
    return {path.stem: path.read_text("utf-8") for path in folder.glob("*.txt")}


def test_a_real_model_goes_on_from_the_text_and_says_what_it_did_not_see(page, stage, monkeypatch):
    monkeypatch.undo()
    visit(page, stage)
    page.get_by_label("Notebook preset").select_option("Precise")
    page.get_by_label("Length in tokens").fill("30")
    editor(page).fill("One day a little girl went ")
    editor(page).press("Control+Enter")
    expect(page.locator(".summary")).to_contain_text("Added 30 tokens")
    expect(editor(page)).to_have_value(re.compile("^One day a little girl went to the shop"))
    assert files(stage) == {"Untitled": editor(page).input_value()}
    expect(page.locator(".notebook .tokens")).to_have_text(re.compile(r"^\d\d of 128 tokens"))

    editor(page).fill(long := "to buy some bread and milk. " * 40)
    button(page, "Generate").click()
    expect(page.locator(".notebook .note")).to_contain_text("did not see its first")
    expect(button(page, "Undo")).to_be_enabled()
    assert files(stage)["Untitled"].startswith(long)


def test_a_completion_survives_a_reload_and_is_stopped_retried_and_undone(page, stage):
    visit(page, stage)
    editor(page).fill("<b>Once</b>")
    button(page, "Generate").click()
    (cue := stage.cue(page)).say(" upon")
    assert (cue.request.text, cue.request.sampling.max_tokens) == ("<b>Once</b>", 200)
    expect(editor(page)).to_have_value("<b>Once</b> upon")
    expect(editor(page)).not_to_be_editable()

    page.reload()
    expect(editor(page)).to_be_visible()
    cue.say(" a 🦊\r\n")
    expect(editor(page)).to_have_value("<b>Once</b> upon a 🦊\n")
    page.keyboard.press("Escape")  # with the focus outside the notebook
    expect(page.locator(".summary")).to_contain_text("stopped")
    assert files(stage) == {"Untitled": "<b>Once</b> upon a 🦊\n"}

    button(page, "Retry").click()
    stage.cue(page).events.put(Failure("The model fell over.", "worker_crashed"))
    expect(page.locator(".notebook .problem")).to_have_text("The model fell over.")
    expect(editor(page)).to_have_value("<b>Once</b> upon a 🦊\n")
    button(page, "Retry").click()
    stage.cue(page).end(" more")
    expect(page.locator(".notebook mark")).to_have_text(" more")
    button(page, "Undo").click()
    expect(editor(page)).to_have_value("<b>Once</b>")
    expect(button(page, "Undo")).to_be_disabled()
    expect(button(page, "Generate")).to_be_focused()
    assert files(stage) == {"Untitled": "<b>Once</b>"}


def test_a_long_text_follows_its_end_until_the_reader_scrolls_up(page, stage):
    stage.services.notebooks.add("Long", long := "A line.\n" * 300)
    scroller = visit(page, stage).locator(".notebook .scroller")
    editor(page).press("Control+End")
    editor(page).press("Control+Enter")
    (cue := stage.cue(page)).say("More.\n" * 50)
    expect(page.locator(".notebook mark")).to_contain_text("More.")
    assert scroller.evaluate("e => e.scrollHeight - e.scrollTop - e.clientHeight") < 2
    scroller.evaluate("e => { e.scrollTop = 100 }")
    cue.say("End.")
    expect(editor(page)).to_have_value(long + "More.\n" * 50 + "End.")
    editor(page).press("Escape")
    expect(editor(page)).to_be_editable()
    assert (scroller.evaluate("e => e.scrollTop"), cue.was_cancelled) == (100, True)


def test_notebooks_are_made_renamed_opened_and_deleted(page, stage):
    write(visit(page, stage), "first")
    title(page).fill("../Tale")
    title(page).press("Enter")
    expect(page.locator(".notebook .note")).to_contain_text("Try 'Tale'")
    title(page).fill("物語")
    title(page).press("Enter")
    button(page, "New notebook").click()
    expect(editor(page)).to_have_value("")
    editor(page).fill("second")
    page.get_by_role("combobox", name="Open a notebook").select_option("物語")
    expect(editor(page)).to_have_value("first")
    assert files(stage) == {"物語": "first", "Untitled": "second"}

    page.once("dialog", lambda question: question.dismiss())
    button(page, "Delete notebook").click()
    write(page, "first, kept")
    page.once("dialog", lambda question: question.accept())
    button(page, "Delete notebook").click()
    expect(title(page)).to_have_value("Untitled")
    assert files(stage) == {"Untitled": "second"}


def test_a_second_tab_follows_and_a_stale_one_overwrites_nothing(page, stage):
    write(visit(page, stage), "shared")
    other = visit(page.context.new_page(), stage)
    write(page, "shared, and more")
    expect(editor(other)).to_have_value("shared, and more")

    other.route("**/notebook/visit", lambda route: route.abort())
    editor(other).fill("written while away")
    expect(other.locator(".saving")).to_have_text("Not saved")
    write(page, "moved on")
    other.unroute("**/notebook/visit")
    expect(other.locator(".notebook .note")).to_contain_text("saved as Untitled (copy)")
    expect(title(other)).to_have_value("Untitled (copy)")
    assert files(stage) == {"Untitled": "moved on", "Untitled (copy)": "written while away"}
