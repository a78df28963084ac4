import io
import json
from pathlib import Path

import pytest
from PIL import Image

from modules.chat.importing import Importer

CHARACTER = "name: Ivo\ngreeting: Hello\ncontext: A ferryman."
PRESET = "top_k: 7"
WORLD = json.dumps({"entries": {"0": {"uid": 0, "key": ["ferry"], "content": "It is old."}}})


def picture():
    Image.new("RGB", (8, 8), "teal").save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture
def imported(services, tmp_path):
    def run(files, *named):
        for name, content in files.items():
            (path := tmp_path / "theirs" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        paths = [tmp_path / "theirs" / name for name in named or [""]]
        outcome = Importer(services.gallery, services.presets).import_paths(paths)
        skipped = {Path(each.path).name: each.reason for each in outcome.skipped}
        return {(each.kind, each.name) for each in outcome.imported}, skipped

    return run


@pytest.mark.parametrize("data", ["", "user_data/"])
def test_an_install_of_text_generation_webui(services, imported, data):
    theirs = {
        "characters/Ivo.yaml": CHARACTER,
        "characters/Ivo.png": picture(),
        "characters/instruction-following/Alpaca.yaml": "name: Response\ncontext: Below is",
        "presets/Seven.yaml": PRESET,
        "users/Ana.yaml": "name: Ana\nuser_bio: A traveller.",
        "logs/chat/Ivo/1.json": "{}",
        "models/m/generation_config.json": PRESET,
        "settings.yaml": PRESET,
    }
    code = {
        "server.py": "",
        "extensions/x/presets/y.yaml": PRESET,
        "installer_files/z.yaml": PRESET,
    }
    found, skipped = imported({data + name: each for name, each in theirs.items()} | code)
    assert found == {("character", "Ivo"), ("preset", "Seven"), ("persona", "Ana")}
    assert skipped == {"logs": "Chats and backups cannot be imported yet."}
    assert services.gallery.thumbnail(services.gallery.find_character("Ivo"))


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
        "chats/Ivo/1.jsonl": "{}",
        "themes/Dark.json": PRESET,
        "secrets.json": "{}",
    }
    code = {"server.js": "", "node_modules/x/y.json": PRESET, "default/presets/z.json": PRESET}
    found, skipped = imported(
        {f"{user}/{name}": each for name, each in theirs.items()} | code, named
    )
    kinds = {"character": "Ivo", "lorebook": "River", "preset": "Warm"}
    assert found == {*kinds.items(), ("preset", "Cold")}
    assert list(skipped) == ["chats"]


def test_any_other_folder_is_searched_and_what_is_left_has_its_reason(imported):
    files = {
        "a/b/Seven.yaml": PRESET,
        "Seven.png": picture(),
        "bad.yaml": "top_p: high",
        "chat.json": '{"internal": [], "visible": []}',
        "empty.json": "",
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
        "chat.json": "Chats",
        "empty.json": "empty",
        "notes.txt": "It is not a character",
        "env": "environment",
        "m": "It is a model",
        "node_modules": "code",
        "absent": "no such file",
    }
    assert skipped.keys() == causes.keys()
    assert all(cause in skipped[name] for name, cause in causes.items()), skipped
