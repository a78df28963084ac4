"""The list of chats, the top bar and the drawer, in a real browser. The tests share a page."""

import json
import re
import shutil
import time
import zipfile
from dataclasses import replace

import pytest
from playwright.sync_api import expect

from modules.chat.chats import Setup
from modules.ui.frame.chat_list import PAGE
from tests.support.frame import (
    chat_titles,
    delete_chat,
    expect_saved,
    from_chat_menu,
    open_chat,
    set_up,
    setting,
)
from tests.support.page import button, composer, message, open_chat_id, open_tab, replies, send
from tests.support.stage import add_chat, staged

DAY = 86400


@pytest.fixture(scope="module")
def served(tiny_llama, tmp_path_factory):
    data = tmp_path_factory.mktemp("data")
    for name in ("first", "second"):
        shutil.copytree(tiny_llama, data / "models" / name)
    with staged(data, data / "models/first", ctx_size=512) as stage:
        yield stage


@pytest.fixture(scope="module")
def shared_page(browser, served):
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        (page := context.new_page()).goto(served.url)
        yield page


@pytest.fixture
def tab(shared_page, served):
    """At a new chat, with no others."""
    page = shared_page
    page.keyboard.press("Escape")
    open_tab(page, "Chat")
    page.get_by_label("Search chats").fill("")
    if page.locator("#drawer").is_visible():
        button(page, "Close the setup").click()
    button(page, "New chat").click()
    served.services.archive.make_usual(Setup())
    for store in (served.store, served.services.archive.temporary):
        store.run("DELETE FROM chats")
    errors = len(page.page_errors())
    yield page
    served.clear()
    assert page.page_errors()[errors:] == []


def downloaded(page, start):
    with page.expect_download() as download:
        start()
    return download.value


def test_chats_are_grouped_renamed_pinned_and_exported(tab, served):
    add_chat(served.store, ["Old <b>news</b>", "Yes."], updated_at=time.time() - 4 * DAY)
    add_chat(served.store, ["Fresh", "Very."])
    expect(tab.locator("#chats h2")).to_have_text(["Today", "Previous 7 days"])
    open_chat(tab, "Old <b>news</b>")
    expect(replies(tab)).to_have_text("Yes.")
    expect(tab).to_have_title("Old <b>news</b> · Loadstone")

    from_chat_menu(tab, "Fresh", "Rename")
    tab.keyboard.type("never mind")
    tab.keyboard.press("Escape")
    from_chat_menu(tab, "Old <b>news</b>", "Rename")
    tab.keyboard.type("東京")
    add_chat(served.store, ["From another window"])
    with tab.expect_response("**/frame/news"):  # which must leave the box alone
        pass
    tab.keyboard.type(" trip\n")
    expect(tab).to_have_title("東京 trip · Loadstone")
    from_chat_menu(tab, "東京 trip", "Pin")
    expect(chat_titles(tab)).to_have_text(["東京 trip", "From another window", "Fresh"])
    expect(tab.locator("#chats h2")).to_have_text(["Pinned", "Today"])

    text = downloaded(tab, lambda: from_chat_menu(tab, "東京 trip", "Export as Markdown"))
    assert text.suggested_filename == "東京 trip.md"
    assert text.path().read_text("utf-8").endswith("## Assistant\n\nYes.\n")
    document = downloaded(tab, lambda: from_chat_menu(tab, "Fresh", "Export as JSON"))
    assert json.loads(document.path().read_bytes())["messages"][1]["content"] == "Very."
    from_chat_menu(tab, "東京 trip", "Unpin")
    expect(chat_titles(tab).last).to_have_text("東京 trip")


def test_a_deleted_chat_comes_back_with_undo(tab, served):
    chat_id = add_chat(served.store, ["Precious", "Indeed."])
    open_chat(tab, "Precious")
    delete_chat(tab, "Precious")
    expect(chat_titles(tab)).to_have_count(0)
    expect(replies(tab)).to_have_count(0)
    assert served.store.chat(chat_id) is None
    button(tab, "Undo").click()
    expect(chat_titles(tab)).to_have_text(["Precious"])
    expect(composer(tab)).to_be_focused()
    expect(replies(tab)).to_have_text("Indeed.")


def test_the_list_grows_as_it_is_scrolled_and_a_search_opens_at_the_message(tab, served):
    add_chat(served.store, ["Long", "明日は東京タワーへ行きます", *map(str, range(150))])
    for number in range(PAGE + 5):
        add_chat(served.store, [f"Chat {number}"])
    expect(chat_titles(tab)).to_have_count(PAGE)
    chat_titles(tab).last.scroll_into_view_if_needed()
    expect(chat_titles(tab)).to_have_count(PAGE + 6)

    tab.keyboard.press("ControlOrMeta+k")
    expect(tab.get_by_label("Search chats")).to_be_focused()
    tab.keyboard.type("東京")
    expect(tab.locator(".snippet mark")).to_have_text(["東京"])
    tab.keyboard.press("Enter")
    expect(message(tab, "東京タワー")).to_be_in_viewport()
    tab.get_by_label("Search chats").fill('" OR (')
    expect(tab.get_by_text("No chat has")).to_be_visible()


def test_a_running_reply_is_marked_and_metered_and_esc_stops_it(tab, served, monkeypatch):
    monkeypatch.setattr(served.backend, "generate", served.generate)
    meter, mark = tab.get_by_role("meter"), tab.get_by_label("A reply is being written")
    add_chat(served.store, ["Imported", "x" * 400])
    send(tab, "Go on")
    cue = served.cue(tab)
    open_chat(tab, "Imported")
    expect(meter).to_have_attribute("aria-valuetext", "About 110 of 512 tokens")
    expect(tab.locator(".chat-row").filter(has=mark)).to_have_text("Go on")
    open_chat(tab, "Go on")
    expect(button(tab, "Stop")).to_be_visible()
    button(tab, "App menu").click()
    tab.keyboard.press("Escape")  # closes the menu, and no more
    expect(tab.locator("#app-menu")).to_be_hidden()
    cue.accept()
    cue.say("Still here")
    expect(replies(tab)).to_have_text("Still here")
    assert not cue.was_cancelled
    tab.keyboard.press("Escape")
    expect(mark).to_have_count(0)
    expect(meter).to_have_attribute("aria-valuetext", "12 of 512 tokens")
    assert cue.was_cancelled


def test_a_temporary_chat_stays_out_of_the_disk_and_the_history(tab, served, monkeypatch):
    monkeypatch.setattr(served.backend, "generate", served.generate)
    button(tab, "Temporary chat").click()
    expect(tab.locator("#chats h2")).to_have_text(["Temporary"])
    setting(tab, "System prompt").fill("marker-one")
    send(tab, "marker-two")
    served.cue(tab).end("Noted.")
    expect(chat_titles(tab)).to_have_text(["marker-two"])
    expect(tab).to_have_title("Temporary chat · Loadstone")
    assert served.services.archive.chat(open_chat_id(tab)).setup.system == "marker-one"
    late = {"action": "set-up", "chat": "temporary-gone", "subject": "system", "text": "marker-3"}
    assert tab.request.post(f"{served.url}/frame/act", data=late).json()["open"]
    assert not [f for f in served.services.data.glob("*.db*") if b"marker-" in f.read_bytes()]


def test_the_drawer_sets_up_a_chat_and_new_ones(tab, served, monkeypatch):
    monkeypatch.setattr(served.backend, "generate", served.generate)
    prompt, archive = "Be brief, and <very> kind.\nAlways.", served.services.archive
    setting(tab, "System prompt").press_sequentially(prompt[:9])
    expect(chat_titles(tab)).to_have_text(["Empty chat"])  # made, and drawn again, meanwhile
    tab.keyboard.type(prompt[9:])
    set_up(tab, Preset="Precise")
    expect(setting(tab, "System prompt")).to_have_value(prompt)
    assert [chat.setup for chat in served.store.chats()] == [Setup(preset="Precise", system=prompt)]
    send(tab, "Hi")
    (cue := served.cue(tab)).end("Hello.")
    assert cue.request.messages[0].content == prompt

    button(tab, "Use for new chats").click()
    expect(button(tab, "Use for new chats")).to_be_disabled()
    button(tab, "New chat").click()
    expect(tab.locator("#setup form")).to_have_attribute("data-chat", "")
    expect(setting(tab, "Preset")).to_have_value("Precise")
    set_up(tab, **{"Character": "Wren", "Second model": "second", "Second preset": "Creative"})
    expect(replies(tab)).to_have_count(1)  # her greeting
    expect(tab.locator("#drawer img")).to_be_visible()
    assert archive.chat(open_chat_id(tab)).setup.versus_model == "second"
    button(tab, "Close the setup").click()
    expect(button(tab, "Chat setup")).to_be_focused()
    expect(button(tab, "Chat setup")).to_have_text("Wren · Precise · System prompt · Side by side")


def test_the_drawer_keeps_what_is_typed_while_the_server_is_away(tab, served):
    chat_id = add_chat(served.store, ["Here", "Yes."], setup=Setup(preset="precise"))
    open_chat(tab, "Here")
    expect(setting(tab, "Preset")).to_have_value("Precise")
    tab.route("**/frame/*", lambda route: route.abort())
    setting(tab, "System prompt").fill("Kept")
    expect(tab.locator("#offline")).to_be_visible()
    served.store.update(chat_id, setup=Setup(preset="Creative"))  # as another window would
    tab.unroute("**/frame/*")
    expect(tab.locator("#offline")).to_be_hidden()
    expect(setting(tab, "Preset")).to_have_value("Creative")
    assert served.store.chat(chat_id).setup == Setup(preset="Creative", system="Kept")


def test_the_drawer_takes_nothing_for_a_chat_that_has_been_left(tab, served):
    chat_id = add_chat(served.store, ["Left", "Yes."], setup=Setup(system="Old"))
    open_chat(tab, "Left")
    expect(setting(tab, "System prompt")).to_have_value("Old")
    tab.route("**/frame/news", lambda route: route.abort())
    button(tab, "New chat").click()
    tab.locator("#setup-system").click(force=True)
    tab.keyboard.type("Stray")
    tab.unroute("**/frame/news")
    expect(setting(tab, "System prompt")).to_have_value("")
    assert served.store.chat(chat_id).setup == Setup(system="Old")
    composer(tab).fill("")


def test_thinking_is_offered_only_where_the_template_has_it(tab, served, monkeypatch):
    expect(setting(tab, "Preset")).to_be_visible()
    expect(tab.get_by_role("group", name="Thinking")).to_have_count(0)
    button(tab, "Close the setup").click()
    thinker = replace(served.backend.capabilities, thinking=("low", "high"))
    monkeypatch.setattr(served.backend, "capabilities", thinker)
    setting(tab, "High").check()
    expect_saved(tab)
    assert served.store.chat(open_chat_id(tab)).setup.thinking == "high"


def test_importing_files_and_a_folder_and_backing_up(tab, served, tmp_path):
    talk = [{"role": "user", "content": "Moved in"}, {"role": "assistant", "content": "Welcome."}]
    (tmp_path / "good.json").write_text(json.dumps(talk))
    (tmp_path / "bad.json").write_text("{")
    (logs := tmp_path / "tgw/user_data/logs/instruct").mkdir(parents=True)
    turns = [["From the folder", "Yes."]]
    (logs / "20240101-10-00-00.json").write_text(json.dumps({"internal": turns, "visible": turns}))
    outcome = tab.locator("#moving-outcome")

    button(tab, "Import and back up").click()
    tab.get_by_label("Files to import").set_input_files([*tmp_path.glob("*.json")])
    expect(outcome).to_contain_text("Imported 1 chat. Skipped 1.")
    expect(outcome.locator(".skipped")).to_have_text(re.compile("^bad.json: It is not valid JSON"))
    for folder, result in (("nowhere", "There is no folder"), ("tgw", "From the folder")):
        tab.get_by_label("A text-generation-webui folder").fill(f'"{tmp_path / folder}"')
        button(tab, "Import folder").click()
        expect(outcome).to_contain_text(result)

    backup = downloaded(tab, button(tab, "Download a backup").click)
    backup.save_as(saved := tmp_path / backup.suggested_filename)
    assert zipfile.is_zipfile(saved)
    served.store.run("DELETE FROM chats")
    tab.get_by_label("Files to import").set_input_files(saved)
    expect(outcome).to_contain_text("Imported 2 chats")
    tab.keyboard.press("Escape")
    expect(button(tab, "Import and back up")).to_be_focused()
    expect(chat_titles(tab)).to_have_text(["Moved in", "From the folder"])


def test_the_shortcuts(tab, served):
    add_chat(served.store, ["Old", "Yes."])
    open_chat(tab, "Old")
    tab.keyboard.type("a/b?")
    expect(composer(tab)).to_have_value("a/b?")
    for keys, name in (("b", "#sidebar"), (".", "#drawer"), ("Shift+L", "#switcher")):
        for is_shown in (name != "#sidebar", name == "#sidebar"):
            tab.keyboard.press(f"ControlOrMeta+{keys}")
            expect(tab.locator(name)).to_be_visible(visible=is_shown)
    open_tab(tab, "Download")
    tab.keyboard.press("?")
    expect(tab.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    tab.keyboard.press("Escape")
    tab.keyboard.press("/")
    expect(composer(tab)).to_be_focused()
    tab.keyboard.press("ControlOrMeta+Shift+O")
    expect(replies(tab)).to_have_count(0)


def test_the_models_tab_lists_every_loaded_model_and_unloads_one(tab, served):
    manager, current = served.services.manager, tab.locator("#current")
    manager.load_beside(served.services.library.named("second"), {"threads": 1, "ctx_size": 300})
    open_tab(tab, "Models")
    expect(current.locator(".entry")).to_have_text(re.compile(r"second.*300 tok.*MiB of RAM", re.S))
    expect(current.locator(".card").last).to_have_css("margin-top", "16px")
    button(tab, "Unload second").click()
    expect(current.locator(".entry")).to_have_count(0)
    assert [each.model.name for each in manager.statuses] == ["first"]


def test_the_switcher_loads_unloads_and_explains(tab, served):
    """It is last, since it takes away the model that the others share."""
    pill, switcher = tab.locator(".pill"), tab.get_by_role("dialog", name="Model switcher")
    pill.click()
    tab.keyboard.type("sec")
    expect(switcher.get_by_role("button", name="Switch to")).to_have_text([re.compile("second")])
    tab.keyboard.press("Enter")
    expect(pill).to_have_text("second · llama.cpp")
    pill.click()
    button(switcher, "Unload").click()
    expect(pill).to_have_text("No model")
    expect(tab.locator("#model-list [aria-current]")).to_have_count(0)
    served.services.manager.report_failure("It ran out of memory.")
    expect(switcher.get_by_role("alert")).to_have_text("It ran out of memory.")
    tab.route("**/frame/news", lambda route: route.fulfill(json={}))  # so the list falls behind
    shutil.rmtree(served.services.data / "models/second")
    button(switcher, "Switch to second").click()
    expect(tab.locator("#toasts")).to_contain_text("There is no model")
