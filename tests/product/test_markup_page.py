"""Every name and text from a user or a file holds markup, and each tab shows it as text."""

import json
import shutil
import sys

import pytest
from playwright.sync_api import expect

from modules.chat.chats import Attachment, Chat, Setup, StoredMessage, WholeChat
from modules.evaluation.table.table import Row, Table
from modules.library.remote_models import Remote, write_remote
from tests.support.cards import as_file, v3
from tests.support.extensions import write_extension
from tests.support.frame import setting
from tests.support.page import button, open_tab, turn
from tests.support.stage import staged

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="no folder can have such a name")

MARKUP = "\"'><i data-ran>{{7+7}}${7+7}"


def marked(what):
    return f"{what}{MARKUP}"


@pytest.fixture
def stage(tiny_llama, tmp_path):
    shutil.copytree(tiny_llama, model := tmp_path / "models" / marked("model"))
    (tmp_path / "models" / f"{marked('broken')}.gguf").write_text(MARKUP)
    (tmp_path / "presets").mkdir()
    preset = {"loadstone": 1, "description": marked("preset"), "max_tokens": 4}
    (tmp_path / "presets/Balanced.yaml").write_text(json.dumps(preset))
    setting = {"type": "text", "default": MARKUP, "help": MARKUP}
    manifest = {"title": marked("extension"), "description": MARKUP, "settings": {"a": setting}}
    write_extension(tmp_path / "extensions/marked", json.dumps(manifest), app="")
    with staged(tmp_path, model, ctx_size=512) as stage:
        yield stage


def fill(services):
    """Gives the chat."""
    book = {"name": marked("book"), "entries": [{"keys": [MARKUP], "content": MARKUP}]}
    texts = dict.fromkeys(("description", "first_mes", "creator_notes", "creator"), MARKUP)
    card = v3(marked("character"), tags=[MARKUP], character_book=book, **texts)
    character = services.gallery.import_file(as_file(card), "card.json").id
    services.gallery.import_file(as_file({"spec": "lorebook_v3", "data": book}), "book.json")
    persona = {"name": marked("persona"), "user_bio": MARKUP}
    services.gallery.import_file(as_file(persona), "persona.yaml")
    services.notebooks.add("Notes", marked("notebook"))
    remote = Remote(("http://127.0.0.1:9/v1",), marked("remote"), context=512)
    write_remote(services.remotes.models.path_for("far"), remote)
    row = Row(MARKUP, MARKUP, problem=marked("row"), notes=[MARKUP])
    services.tables.save(Table(MARKUP, "", MARKUP, "", {"cpu_cores": 1}, [row]))
    files, details = (Attachment(marked("file"), MARKUP),), {"model": MARKUP, "problem": MARKUP}
    messages = [
        StoredMessage(1, None, "user", marked("question"), attachments=files),
        StoredMessage(2, 1, "assistant", marked("answer"), MARKUP, "failed", details),
    ]
    chat = Chat("", marked("title"), setup=Setup(character, system=MARKUP))
    return services.store.add(WholeChat(chat, messages))


def test_markup_in_any_name_or_text_stays_text_on_every_tab(page, stage):
    def shows(where, *things):
        for what in things:
            expect(page.locator(where).first).to_contain_text(marked(what))
        assert page.locator("[data-ran]").count() == 0

    page.goto(f"{stage.url}/?chat={fill(stage.services)}")
    shows("#transcript", "question", "answer", "file", "character")
    shows("#top-bar", "model")
    turn(page, MARKUP, 1)
    for name, thing in (("Show the prompt", "question"), ("Receipt", "model")):
        button(page, name).last.click()
        shows("body", thing)
        page.keyboard.press("Escape")
    page.get_by_role("searchbox").first.fill("question")
    shows("#chats", "title", "question")
    expect(setting(page, "System prompt")).to_have_value(MARKUP)
    shows("#drawer", "character", "persona", "model")
    page.keyboard.press("Escape")

    open_tab(page, "Notebook")
    expect(page.locator("#notebook textarea")).to_have_value(marked("notebook"))
    for name, things in {
        "Presets": ["preset"],
        "Models": ["model", "broken", "remote"],
        "Benchmarks": ["model", "row"],
        "Extensions": ["extension"],
        "Characters": [],
    }.items():
        open_tab(page, name)
        shows(f"#{name.lower()}-tab", *things)
    for name, thing in (
        ("Lorebooks", "book"),
        ("Personas", "persona"),
        ("Characters", "character"),
    ):
        button(page, name).click()
        shows("#characters-tab", thing)
    button(page, f"Edit {marked('character')}").click()
    expect(page.locator(".editor").get_by_label("Greeting", exact=True)).to_have_value(MARKUP)
    shows(".editor")
