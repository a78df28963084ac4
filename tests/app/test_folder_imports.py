import json
from pathlib import Path

import pytest

from tests.support.moving import (
    CHARACTER,
    bring,
    lines,
    picture,
    tgw_chat,
    turns,
    write_files,
)

PRESET = "top_k: 7"
WORLD = json.dumps({"entries": {"0": {"uid": 0, "key": ["ferry"], "content": "It is old."}}})


@pytest.fixture
def imported(services, tmp_path):
    """Twice, since the second time must add nothing."""

    def run(files, *named):
        write_files(tmp_path / "theirs", files)
        paths = [tmp_path / "theirs" / name for name in named or [""]]
        outcome, again = (services.importer.import_paths(paths) for _ in range(2))
        assert (again.imported, again.skipped) == ([], outcome.skipped)
        assert [each.id for each in again.already_here] == [each.id for each in outcome.imported]
        skipped = {Path(each.path).name: each.reason for each in outcome.skipped}
        return {(each.kind, each.name) for each in outcome.imported}, skipped

    return run


@pytest.mark.parametrize("data", ["", "user_data/"])
def test_an_install_of_text_generation_webui(services, imported, data):
    theirs = {
        "characters/Example.yaml": CHARACTER,
        "characters/Example.png": picture(),
        "characters/instruction-following/Alpaca.yaml": "name: Response\ncontext: Below is",
        "presets/Seven.yaml": PRESET,
        "users/Ana.yaml": "name: Ana\nuser_bio: A traveller.",
        "logs/chat/Example/20240101-10-00-00.json": tgw_chat(["Cross?", "Aye"]),
        "logs/chat/Example/bad.json": "null",
        "logs/chat/Gone/20240101-10-00-00.json": tgw_chat(["Cross?", "Aye"]),
        "logs/instruct/Trip to Rome.json": tgw_chat(["When?", "May"]),
        "logs/persistent_Example.json": {"data": [["Old?", "Very"]], "data_visible": []},
        "logs/chat_state.json": {"last_chats": {}},
        "logs/notebook/Story.txt": "Once\r\nmore".encode("utf-16"),
        "models/m/generation_config.json": PRESET,
        "settings.yaml": PRESET,
    }
    code = {
        "server.py": "",
        "extensions/x/presets/y.yaml": PRESET,
        "installer_files/z.yaml": PRESET,
    }
    found, skipped = imported({data + name: each for name, each in theirs.items()} | code)
    chats = {"Ivo: Cross?": "ivo", "Ivo: Old?": "ivo", "Gone: Cross?": None, "Trip to Rome": None}
    others = {"character": "Ivo", "preset": "Seven", "persona": "Ana", "notebook": "Story"}
    assert found == {*others.items(), *(("chat", title) for title in chats)}
    assert {chat.title: chat.setup.character for chat in services.store.chats()} == chats
    assert list(skipped) == ["bad.json"]
    assert (services.data / "notebooks/Story.txt").read_bytes() == b"Once\nmore"
    assert services.gallery.thumbnail(services.gallery.cards.find("Ivo"))


@pytest.mark.parametrize(
    ("user", "named"),
    [
        ("public", ""),
        *(("data/default-user", named) for named in ("", "data", "data/default-user")),
    ],
)
def test_a_folder_of_sillytavern(imported, user, named):
    theirs = {
        "characters/Ivo.json": json.dumps({"name": "Ivo", "description": "A", "first_mes": "Hi"}),
        "characters/Ivo/joy.png": picture(),
        "worlds/River.json": WORLD,
        "TextGen Settings/Warm.json": '{"temp": 1.3, "rep_pen": 1}',
        "OpenAI Settings/Cold.json": '{"temperature": 0.1, "openai_max_tokens": 9}',
        "chats/Ivo/1.jsonl": lines({"name": "The ferryman", "mes": "Ahoy"}),
        "User Avatars/a.png": picture(),
        "settings.json": {"power_user": {"personas": {"a.png": "Ana", "b.png": "User"}}},
        "themes/Dark.json": PRESET,
        "secrets.json": "{}",
    }
    code = {"server.js": "", "node_modules/x/y.json": PRESET, "default/presets/z.json": PRESET}
    found, skipped = imported(
        {f"{user}/{name}": each for name, each in theirs.items()} | code, named
    )
    kinds = {"character": "Ivo", "lorebook": "River", "preset": "Warm", "persona": "Ana"}
    assert found == {*kinds.items(), ("preset", "Cold"), ("chat", "Ivo")}
    assert skipped == {}


def test_any_other_folder_is_searched_and_what_is_left_has_its_reason(imported):
    files = {
        "a/b/Seven.yaml": PRESET,
        "Seven.png": picture(),
        "bad.yaml": "top_p: high",
        "chat.json": '{"internal": [], "visible": []}',
        "empty.json": "",
        "long.yaml": f"{CHARACTER}\ntags: 0x{'f' * 5000}",
        "notes.txt": "To do: this: that",
        "env/pyvenv.cfg": "",
        "env/x.yaml": PRESET,
        "m/config.json": "{}",
        "m/model.safetensors": "",
        "node_modules/x.yaml": PRESET,
        ".git/x.yaml": PRESET,
    }
    found, skipped = imported(files, "", "absent")
    assert found == {("preset", "Seven")}
    causes = {
        "Seven.png": "no character card",
        "bad.yaml": "top_p must be",
        "chat.json": "no messages",
        "empty.json": "empty",
        "long.yaml": "number that is too long",
        "notes.txt": "It is not a chat, character",
        "env": "environment",
        "m": "It is a model",
        "node_modules": "code",
        "absent": "no such file",
    }
    assert skipped.keys() == causes.keys()
    assert all(cause in skipped[name] for name, cause in causes.items()), skipped


def test_of_chatgpts_unpacked_export_only_the_conversations_are_read(imported):
    files = {"conversations.json": [turns("Hi")], "chat.html": "", "user.json": {}, "a.png": b"x"}
    assert imported(files) == ({("chat", "Hi")}, {})


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", CHARACTER.replace("ferryman", "%s")),
        ("a.yaml", "name: Ana\nuser_bio: '%s'"),
        ("a.json", WORLD.replace("old", "%s")),
        ("a.yaml", "top_k: %s"),
    ],
)
def test_a_changed_document_is_added_once_beside_the_old(services, name, content):
    first, second = (bring(services, content % n, name).imported[0].id for n in (1, 2))
    assert first != second
    again = [bring(services, content % n, name).already_here[0].id for n in (1, 2)]
    assert again == [first, second]


def test_a_character_with_another_picture_is_another(services):
    def with_picture(data):
        return services.importer.import_files([("a.yaml", CHARACTER.encode()), ("a.png", data)])

    pictures = [picture("red"), picture("blue"), picture("red")[:40]]
    assert [len(with_picture(each).imported) for each in pictures * 2] == [1, 1, 1, 0, 0, 0]


def test_a_preset_that_was_renamed_here_is_still_known(services):
    bring(services, PRESET, "Seven.yaml")
    services.presets.rename("Seven", "Lucky")
    assert bring(services, PRESET, "Seven.yaml").already_here[0].name == "Lucky"
