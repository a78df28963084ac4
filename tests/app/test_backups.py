import io
import json
import shutil
import tempfile
import zipfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loaders.errors import LoadstoneError
from modules.characters.card import Persona
from modules.chat.chats import Attachment, Setup
from modules.chat.exporting import as_json, as_markdown
from modules.chat.presets.preset import Preset
from modules.moving import backups, zips
from modules.services import Services
from tests.support.damage import damaged_documents
from tests.support.moving import (
    backup_of,
    branches,
    bring,
    only_chat,
    picture,
    shown,
    write_files,
    zipped,
)

MANIFEST = {"loadstone-backup.json": {"version": 1}}


@pytest.fixture
def other(tmp_path):
    return Services(tmp_path / "other")


def furnish(services, word="old", top_k=7):
    """One of everything. Those of two calls have the same names, and differ in `word`."""
    gallery, store = services.gallery, services.store
    bring(services, {"entries": [{"keys": ["ferry"], "content": word}]}, "River.json")
    services.presets.add(Preset("Former", {"top_k": top_k}))
    services.presets.set_default(services.presets.rename("Former", "Mine"))
    links = {"loadstone": {"lorebooks": ["river"], "preset": "Mine"}}
    card = {"name": "Ivo", "description": word, "first_mes": "Hi", "extensions": links}
    gallery.import_file(json.dumps(card).encode(), "Ivo.json", picture())
    gallery.users.set_default(gallery.users.save("", Persona("Ana", word)))
    gallery.books.use_everywhere("river", True)
    write_files(services.data, {"notebooks/Story.txt": word, f"comparisons/1-{word}.json": {}})
    services.extensions.configure("character_cards", {"scan_depth": top_k})
    services.advisor.saved_settings.set(str(services.data / "models/heron"), {"threads": top_k})
    services.archive.make_usual(Setup(preset="Mine", system=word))

    chat_id = store.create_chat(word)
    files = (Attachment("a.txt", "one\0", 3),)
    question = store.append(chat_id, None, "user", "Q 狐", attachments=files)
    first = store.append(chat_id, question.id, "assistant", "A", reasoning="R", details={"x": [1]})
    store.append(chat_id, question.id, "assistant", "B", "failed")
    store.save_prompt(first.id, "the prompt")
    setup = Setup("ivo", "ana", "Former", "Be brief")
    store.update(chat_id, setup=setup, is_pinned=True, is_named=True, leaf_id=first.id)
    return store.chat(chat_id)


def files_of(services):
    paths = (p for p in services.data.rglob("*") if p.is_file() and "loadstone.db" not in p.name)
    return {str(path.relative_to(services.data)): path.read_bytes() for path in paths}


def rows_of(services):
    tables = "chats", "messages", "prompts", "records ORDER BY kind, name"
    rows = [services.database.run(f"SELECT * FROM {table}") for table in tables]
    return repr(rows).replace(services.data.name, "DATA")


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_a_backup_makes_an_empty_folder_equal(services, other, tmp_path, is_unpacked):
    furnish(services)
    services.add_folder(str(tmp_path))
    services.backups.write(path := tmp_path / "all.zip")
    if is_unpacked:
        shutil.unpack_archive(path, path := tmp_path / "all")
    outcome = other.importer.import_paths([path])
    assert (outcome.skipped, outcome.notes) == ([], [])
    assert len(outcome.imported) == 8
    assert rows_of(other) == rows_of(services)
    theirs, ours = files_of(other), files_of(services)
    names = str(services.presets.folder.relative_to(services.data) / ".names.json")
    assert json.loads(theirs.pop(names)) == json.loads(ours.pop(names))
    assert theirs == ours


def test_it_leaves_out_what_is_deleted_temporary_or_large(services):
    services.archive.delete(services.archive.create())
    services.archive.create(is_temporary=True)
    write_files(
        services.data, dict.fromkeys(["models/a.gguf", "repacked/b", "extensions/c/d"], "x")
    )
    names = zipfile.ZipFile(io.BytesIO(backup_of(services))).namelist()
    assert names == ["loadstone-backup.json", "settings.json"]


def test_it_leaves_out_every_secret(services):
    declared = "settings: {api_key: {type: text}, voice: {type: text}, max_token: {type: int}}"
    files = {"extensions/speech/extension.yaml": declared, "extensions/speech/app.py": ""}
    write_files(services.data, files | {"api_key": "marker", "remote/a.json": {"key": "marker"}})
    services.own_models.set_token("marker")
    services.extensions.reload()
    services.extensions.configure("speech", {"api_key": "marker", "voice": "Ana", "max_token": 3})
    archive = zipfile.ZipFile(io.BytesIO(backup_of(services)))
    assert not any(b"marker" in archive.read(name) for name in archive.namelist())
    saved = json.loads(archive.read("settings.json"))["extensions"]["speech"]
    assert saved["settings"] == {"voice": "Ana", "max_token": 3}


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    furnish(services := Services(tmp_path_factory.mktemp("furnished")))
    archive = zipfile.ZipFile(io.BytesIO(backup_of(services)))
    names = (name for name in archive.namelist() if name.endswith(".json"))
    return {name: json.loads(archive.read(name)) for name in names if "chats/" not in name}


@pytest.mark.parser
@settings(max_examples=settings().max_examples // 5)  # each makes a data folder
@given(data=st.data())
def test_a_backup_with_damaged_settings_leaves_a_folder_that_works(members, data):
    name = data.draw(st.sampled_from([backups.SETTINGS] * 4 + sorted(members)))
    damaged = MANIFEST | {name: json.dumps(data.draw(damaged_documents(members[name])))}
    with tempfile.TemporaryDirectory() as folder, closing(Services(Path(folder))) as services:
        bring(services, zipped(damaged), "all.zip")
        services.archive.create()
        services.extensions.reload()
        assert services.added_folders == []
        backup_of(services)


def test_it_merges_into_a_used_folder_and_chats_keep_their_own_cast(services, other):
    chat, own_chat = furnish(services), furnish(other, "new", 9)
    before, backup = files_of(other), backup_of(services)
    assert bring(other, backup).skipped == []
    assert before.items() <= files_of(other).items()
    assert other.store.chat(own_chat.id) == own_chat
    assert (other.archive.usual_setup.system, other.presets.default) == ("new", "Mine")
    assert other.advisor.saved_settings.values() == [{"threads": 9}]

    setup = other.store.chat(chat.id).setup
    cast = other.gallery.cast(setup.character, setup.persona)
    assert (cast.character.text("description"), cast.persona.description) == ("old", "old")
    assert cast.lorebooks[0]["entries"][0]["content"] == "old"
    assert cast.character.picture
    for name in (setup.preset, cast.character.preset):
        assert other.presets.values(name, None) == {"top_k": 7}

    merged = files_of(other), rows_of(other)
    assert bring(other, backup).imported == []
    assert (files_of(other), rows_of(other)) == merged


def test_a_restored_preset_does_not_take_a_former_name_that_chats_here_use(services, other):
    services.presets.add(Preset("Former", {"top_k": 3}))
    chat = furnish(other)
    bring(other, backup_of(services))
    assert other.presets.values(chat.setup.preset, None) == {"top_k": 7}
    assert other.presets.values("Former (2)", None) == {"top_k": 3}


def test_an_old_backup_brings_back_what_was_lost_and_undoes_nothing(services):
    chat = furnish(services)
    backup = backup_of(services)
    services.store.remove(chat.id, services.store.whole(chat).messages[2], with_later=True)
    services.store.append(chat.id, chat.leaf_id, "user", "Later")
    assert [each.kind for each in bring(services, backup).imported] == ["chat"]
    assert branches(services, chat) == ["Q 狐 > A > Later", "Q 狐 > B"]
    assert shown(services, chat)[-1] == "Later"
    services.archive.delete(chat.id)
    bring(services, backup)
    assert only_chat(services).id == chat.id


def test_it_holds_one_moment_and_does_not_hold_up_a_writer(services, other, monkeypatch):
    chats = [services.archive.create() for _ in range(3)]

    def while_the_app_writes(whole, prompts):
        for chat_id in chats:
            services.store.append(chat_id, None, "user", "Later")
        return as_json(whole, prompts)

    monkeypatch.setattr(backups, "as_json", while_the_app_writes)
    bring(other, backup_of(services))
    assert [shown(other, chat) for chat in other.store.chats()] == [[], [], []]


def test_it_is_written_whole_and_never_over_a_file(services, tmp_path, monkeypatch):
    def full(*_):
        raise OSError("No space left")

    folder = write_files(tmp_path / "out", {"taken.zip": "mine"})
    with pytest.raises(LoadstoneError, match="exists already"):
        services.backups.write(folder / "taken.zip")
    services.archive.create()
    monkeypatch.setattr(backups, "as_json", full)
    with pytest.raises(OSError, match="No space"):
        services.backups.write(folder / "new.zip")
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"taken.zip": "mine"}


def test_no_import_turns_on_an_extension_or_loads_a_model(services, other):
    write_files(other.data, {"extensions/mine/app.py": "raise SystemExit"})
    extensions = {"mine": {"enabled": True}, "token_colours": {"enabled": True, "place": 0}}
    settings = {"extensions": extensions, "preferences": {"last_model": {"path": "x"}}}
    outcome = bring(other, zipped(MANIFEST | {"settings.json": settings}))
    assert outcome.succeeded
    assert outcome.notes[0].startswith("mine and token_colours: An import turns on no")
    restarted = Services(other.data).extensions
    assert not any(map(restarted.is_enabled, extensions))
    assert restarted.all[0].name == "token_colours"
    assert other.database.run("SELECT * FROM records WHERE kind = 'preference'") == []


def test_a_damaged_newer_or_oversized_one_changes_nothing(services, monkeypatch):
    notebooks = {"notebooks/a.txt": "a", "notebooks/b.txt": bytes(range(256)) * 4}
    sound = zipped(MANIFEST | notebooks)
    at = sound.index(b"notebooks/b.txt") + 40
    for data, cause in (
        (sound[:-40], "cut short"),
        (sound[:at] + b"????" + sound[at + 4 :], "'notebooks/b.txt' is damaged"),
        (zipped({"loadstone-backup.json": {"version": 2}} | notebooks), "newer Loadstone"),
        (zipped({"loadstone-backup.json": {}} | notebooks), "no version"),
    ):
        outcome = bring(services, data, "all.zip")
        assert (outcome.succeeded, cause in outcome.skipped[0].reason) == (False, True), cause
    for limit in ("LARGEST_MEMBER", "LARGEST_TOTAL"):
        with monkeypatch.context() as patch:
            patch.setattr(zips, limit, 1000)
            assert "too large" in bring(services, sound, "all.zip").skipped[0].reason
    assert files_of(services) == {}


def test_no_member_leaves_its_folder_and_a_bad_chat_stops_nothing(services, tmp_path):
    strays = ["../marker", "notebooks/../../marker", "notebooks/..\\marker", f"{tmp_path}/marker"]
    strays += ["extensions/marker/app.py", "loadstone.db"]
    members = dict.fromkeys(strays, "x") | {"chats/1.json": "null", "notebooks/a.txt": "a"}
    outcome = bring(services, zipped(MANIFEST | members), "all.zip")
    assert list(tmp_path.rglob("*marker*")) == []
    assert files_of(services).popitem()[1] == b"a"
    assert "and 3 more" in outcome.notes[0]
    assert [each.path for each in outcome.skipped] == ["all.zip: chats/1.json"]


def test_a_chat_as_json_imports_back_to_the_same(services, other):
    exported = as_json(services.store.whole(furnish(services)))
    assert bring(services, exported).already_here
    furnish(other)
    chat = other.store.chat(bring(other, exported).imported[0].id)
    assert as_json(other.store.whole(chat)) == exported


def test_a_detail_that_was_edited_into_another_type_is_dropped(services, other):
    document = json.loads(as_json(services.store.whole(furnish(services))))
    document["messages"][1]["details"] = {"notes": 5, "warnings": None, "model": "a\ud83d"}
    bring(other, document)
    assert other.store.branch(only_chat(other).id)[-1].details == {"model": "a\ufffd"}


def test_a_chat_whose_cast_is_not_here_comes_without_it(services, other):
    outcome = bring(other, as_json(services.store.whole(furnish(services))))
    assert only_chat(other).setup == Setup(system="Be brief")
    assert "old: Its character, ivo, is not here." in outcome.notes


def test_markdown_is_the_branch_on_show(services):
    assert as_markdown(services.store.whole(furnish(services)), "Ivo").decode() == (
        "# old\n\n## System prompt\n\nBe brief\n\n## You\n\nAttached: a.txt\n\n```\none\0\n```\n\n"
        "Q 狐\n\n## Ivo\n\n> **Reasoning**\n>\n> R\n\nA\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x> ![a](http://marker.test/a)",
        "<!-- never closed",
        "```html\n<img src=x>",
        "\\\\<img src=x> `` ` <img src=x>",
        "- a\n  ```\n<img src=x>",
        "`a\nb` <img src=x> `c`",
    ],
)
def test_in_markdown_text_stays_text_and_inside_its_message(services, text):
    whole = services.store.whole(furnish(services))
    files = (Attachment(text, f"```\n{text}"),)
    question = replace(whole.messages[0], content=text, reasoning=text, attachments=files)
    whole = replace(
        whole, chat=replace(whole.chat, title=text), messages=[question, *whole.messages[1:]]
    )
    page = MarkdownIt().render(as_markdown(whole).decode())
    assert "<img" not in page
    assert "<!--" not in page
    assert "<h2>Assistant</h2>" in page
