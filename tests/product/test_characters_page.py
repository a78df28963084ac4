import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.cards import WORLD, as_file, cards_in_png, colour_of, gallery_in, picture, v3
from tests.support.page import button, open_tab, replies
from tests.support.product import Server, wait_until


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture(scope="module")
def server(data, tiny_llama):
    with Server("--model-dir", tiny_llama.parent, "--ctx-size", 512, data=data) as running:
        yield running
    assert "Traceback" not in running.log


@pytest.fixture
def tab(page, server):
    page.goto(server.url)
    open_tab(page, "Characters")
    expect(button(page, "Edit Quill")).to_be_visible()
    return page


def field(page, label):
    return page.locator("#characters").get_by_label(label, exact=True)


def choose(page, label, files):
    listed = [{"name": name, "mimeType": "", "buffer": data} for name, data in files.items()]
    field(page, label).set_input_files(listed)


def downloaded(page, name):
    with page.expect_download() as download:
        button(page, name).click()
    return Path(download.value.path()).read_bytes()


def save(page):
    button(page, "Save").click()
    expect(page.locator("#characters .if-unsaved")).to_be_hidden()


def confirming(page, name):
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, name).click()


def test_a_card_is_imported_edited_and_exported_with_nothing_lost(tab, data):
    entry = {"keys": ["a,b", "c"], "content": "\nOne\r\nTwo", "x": 1}
    texts = {"description": "\n</textarea><img src=x onerror=boom()>\r\n", "tags": ["a, b", "mill"]}
    document = v3("<b>Ivo", x=[1], character_book={"entries": [entry]}, **texts) | {"y": None}
    choose(tab, "Import", {"Ivo.json": as_file(document), "plain.png": picture()})
    expect(tab.locator(".outcomes")).to_contain_text("plain.png: The picture holds no character")
    field(tab, "Search characters").fill("MILL")
    expect(tab.locator(".tile h3")).to_have_text(["<b>Ivo"])
    button(tab, "Edit <b>Ivo").click()
    before = json.loads(gallery_in(data).export_character("<b>Ivo"))

    field(tab, "Greeting").fill("Hello, {{user}}.")
    field(tab, "Preferred preset").select_option("Precise")
    button(tab, "Add a greeting").click()
    field(tab, "Alternate greeting 1").fill("Again?")
    choose(tab, "Choose a picture", {"face.webp": picture("blue", "WEBP", lossless=True)})
    expect(tab.locator("img.portrait")).to_be_visible()
    assert gallery_in(data).cards.get("<b>Ivo").picture is None
    save(tab)
    changes = {"first_mes": "Hello, {{user}}.", "alternate_greetings": ["Again?"]}
    changes |= {"extensions": {"loadstone": {"preset": "Precise"}}}
    wanted = before | {"data": before["data"] | document["data"] | changes}
    assert json.loads(downloaded(tab, "Export JSON")) == wanted
    as_png = downloaded(tab, "Export PNG")
    assert (cards_in_png(as_png)["ccv3"], colour_of(as_png)) == (wanted, (0, 0, 255))

    button(tab, "Duplicate").click()
    expect(field(tab, "Name")).to_have_value("<b>Ivo (copy)")
    confirming(tab, "Delete")
    button(tab, "Chat with <b>Ivo").click()
    expect(replies(tab)).to_have_text("Hello, User.")
    assert "<b>Ivo (copy)" not in gallery_in(data).characters().values()


def test_unsaved_edits_are_never_lost_silently(tab, data):
    button(tab, "Edit Sprocket").click()
    field(tab, "Scenario").fill("On the moon.")
    open_tab(tab, "Chat")
    open_tab(tab, "Characters")
    with tab.expect_event("dialog") as asked:
        tab.once("dialog", lambda dialog: dialog.dismiss())
        button(tab, "Back").click()
    assert "without saving" in asked.value.message
    save(tab)
    gallery = gallery_in(data)
    assert gallery.cards.get("sprocket").text("scenario") == "On the moon."
    assert "kitchen" in gallery.cards.get("loadstone:sprocket").text("scenario")

    path = data / "characters/sprocket.json"
    path.write_bytes(elsewhere := path.read_bytes().replace(b"the moon.", b"Mars."))
    field(tab, "Scenario").fill("On Venus.")
    button(tab, "Save").click()
    expect(tab.get_by_text("It was changed elsewhere")).to_be_visible()
    assert path.read_bytes() == elsewhere
    path.write_bytes(b"{")
    save(tab)
    assert (path.read_bytes(), gallery.cards.get("sprocket-2").text("scenario")) == (
        b"{",
        "On Venus.",
    )
    button(tab, "Back").click()
    expect(tab.locator("#characters .problem")).to_contain_text("sprocket.json cannot be read")


def test_tokens_are_estimated_until_a_model_counts_them(tab, server):
    count = tab.locator("#character-tokens")
    button(tab, "New character").click()
    field(tab, "Description").fill("a" * 40)
    expect(count).to_contain_text("Permanent tokens: about 10")
    button(tab, "Save").click()
    expect(tab.get_by_text("Give the character a name.")).to_be_visible()
    assert server.chat("Hi", model="tiny-llama", max_tokens=1).status_code == 200
    field(tab, "Description").fill("a")
    expect(count).to_contain_text("Permanent tokens: 1 of 512")
    expect(count).to_contain_text("Counted by tiny-llama")


def test_lorebooks_are_edited_linked_and_turned_on(tab, data):
    gallery = gallery_in(data)
    choose(tab, "Import", {"Vale.json": as_file(WORLD)})
    button(tab, "Edit Vale").click()
    button(tab, "Add an entry").click()
    new = tab.get_by_role("group", name="Entry 3")
    new.get_by_label("Content").fill("It rains.")
    new.get_by_label("Constant").check()
    tab.get_by_text("The mill is shut.").first.click()
    button(tab, "Remove entry 1").click()
    expect(tab.locator(".lore-entries details")).to_have_count(2)
    save(tab)
    button(tab, "Back").click()
    entries = json.loads(downloaded(tab, "Export Vale"))["data"]["entries"]
    found = [(each["content"], each["enabled"], each.get("constant")) for each in entries]
    assert found == [("The ford is deep.", False, None), ("It rains.", True, True)]
    assert len(json.loads(downloaded(tab, "Export the lore of Wren"))["data"]["entries"]) == 6

    button(tab, "Edit the lore of Wren").click()
    field(tab, "Vale").check()
    save(tab)
    assert [book["name"] for book in gallery.cast("wren", None).lorebooks] == [
        "Gannet Light",
        "Vale",
    ]
    button(tab, "Back").click()
    button(tab, "Lorebooks").click()
    tab.get_by_role("switch", name="Use Vale in every chat").click()
    wait_until(lambda: gallery.cast(None, None).lorebooks)
    confirming(tab, "Delete Vale")
    wait_until(lambda: not gallery.cast(None, None).lorebooks)


def test_the_first_persona_becomes_the_default(tab, data):
    button(tab, "Personas").click()
    button(tab, "New persona").click()
    field(tab, "Description").fill("A pilot.")
    field(tab, "Name").fill("Robin")
    field(tab, "Name").press("Enter")
    expect(button(tab, "Make User the default")).to_be_visible()
    assert gallery_in(data).cast(None, None).persona.description == "A pilot."
    button(tab, "Make User the default").click()
    expect(button(tab, "Make Robin the default")).to_be_visible()
    confirming(tab, "Delete Robin")
    wait_until(lambda: not gallery_in(data).personas())


def test_the_tab_says_when_its_extension_is_off(tab):
    notice = tab.locator("#characters .notice")
    for is_on in (False, True):
        open_tab(tab, "Extensions")
        switch = tab.get_by_role("switch", name="Character cards")
        switch.click()
        expect(switch).to_be_checked(checked=is_on)
        open_tab(tab, "Characters")
        expect(notice).to_have_count(0 if is_on else 1)
