"""An import stays inside the data folder, and one that is cut off can be repeated."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from loaders.errors import LoadstoneError
from modules.characters.card import Card, Persona
from modules.chat.presets.preset import Preset
from modules.paths import ROOT
from modules.services import Services
from tests.support.cards import WORLD, as_file, charx, v2, v3
from tests.support.moving import CHARACTER, picture, tgw_chat, write_files, zipped

INSTALL = {
    "server.py": "",
    "characters/Ivo.yaml": CHARACTER,
    "characters/Ivo.png": picture(),
    "worlds/Vale.json": WORLD,
    "users/Ana.yaml": "name: Ana\nuser_bio: A traveller.",
    "presets/Seven.yaml": "top_k: 7",
    "logs/chat/Ivo/a.json": tgw_chat(["Cross?", "Aye"]),
    "logs/notebook/Story.txt": "Once",
}


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.known_fault("names become paths on save and delete")
@pytest.mark.parametrize("name", ["../marker", "..\\marker", "../../marker", "{folder}/marker"])
def test_no_name_reaches_a_file_outside_its_folder(services, tmp_path, name):
    name, gallery, presets = name.format(folder=tmp_path), services.gallery, services.presets
    theirs = {"json": as_file(v2("Secret")), "yaml": b"top_k: 99", "png": picture("red")}
    markers = {f"{at}marker.{kind}": theirs[kind] for kind in theirs for at in ("", "data/")}
    write_files(tmp_path, markers)
    presets.add(Preset("Mine"))
    for folder in ("characters", "lorebooks", "personas"):
        (services.data / folder).mkdir()

    for read in (
        gallery.export_character,
        gallery.export_character_png,
        gallery.export_lorebook,
        gallery.users.get,
        presets.export,
        presets.delete,
        presets.set_default,
        lambda name: presets.rename("Mine", name),
        lambda name: presets.rename(name, "Stolen"),
        lambda name: presets.add(Preset(name)),
        lambda name: presets.save(Preset(name)),
    ):
        with pytest.raises(LoadstoneError):
            read(name)
    assert gallery.thumbnail(name) is None
    for part in (gallery.cards, gallery.books, gallery.users):
        with suppress(LoadstoneError):
            part.delete(name)
    gallery.cards.save(name, Card({"name": name}, picture()))
    gallery.books.save(name, {"data": {"name": name, "entries": []}})
    gallery.users.save(name, Persona(name))
    card = v3(name, assets=[{"uri": f"embeded://{name}.png"}])
    backup = {f"{folder}/{name}.json": v2() for folder in ("characters", "presets", "chats")}
    backup |= {"loadstone-backup.json": {"version": 1}, f"{name}.json": {}}
    files = {
        f"{name}.yaml": b"top_k: 1",
        f"{name}.json": as_file(WORLD),
        f"{name}.charx": charx({"card.json": as_file(card), f"{name}.png": picture()}),
        f"{name}.zip": zipped(backup),
    }
    assert len(services.importer.import_files(files.items()).imported) == 3

    ours = ("characters/", "lorebooks/", "personas/", "presets/", "gallery.json", "loadstone.db")
    after = files_in(tmp_path).items()
    assert {k: v for k, v in after if not k.removeprefix("data/").startswith(ours)} == markers


@pytest.mark.parametrize(
    ("link", "kind"),
    [
        ("characters", "character"),
        ("characters/Ivo.yaml", "character"),
        ("characters/Ivo.png", "picture"),
        ("logs/chat", "chat"),
        ("logs/chat/Ivo/a.json", "chat"),
        ("logs/notebook/Story.txt", "notebook"),
    ],
)
def test_a_link_in_an_imported_folder_is_named_and_not_followed(services, tmp_path, link, kind):
    path = write_files(tmp_path / "theirs", INSTALL) / link
    try:
        path.symlink_to(path.rename(tmp_path / "private"))
    except OSError:
        pytest.skip("this system makes no links")
    outcome = services.importer.import_paths([tmp_path / "theirs"])
    assert "It is a link" in {Path(each.path): each.reason for each in outcome.skipped}[path]
    came = {each.kind for each in outcome.imported}
    came |= {"picture"} if services.gallery.thumbnail("ivo") else set()
    assert kind not in came
    assert {"preset", "persona", "lorebook"} <= came


@pytest.mark.parametrize("is_backup", [False, True])
def test_an_import_cut_at_any_file_shows_only_whole_things_and_can_be_repeated(
    services, tmp_path, monkeypatch, is_backup
):
    source, cuts = write_files(tmp_path / "theirs", INSTALL), []
    if is_backup:
        (first := Services(tmp_path / "first")).importer.import_paths([source])
        first.backups.write(source := tmp_path / "all.zip")

    def after_a_copy(publish):
        """The copy is what a kill at this moment would leave."""

        def published(*paths):
            cuts.append(shutil.copytree(services.data, tmp_path / f"cut{len(cuts)}"))
            publish(*paths)

        return published

    def state(of):
        files = {k: v for k, v in files_in(of.data).items() if "loadstone" not in k}
        return files, [(chat.title, chat.setup) for chat in of.store.chats()]

    with monkeypatch.context() as patch:
        for name in ("link", "replace"):
            patch.setattr(os, name, after_a_copy(getattr(os, name)))
        services.importer.import_paths([source])
    assert len(cuts) >= 6
    for cut in map(Services, cuts):
        assert cut.gallery.problems() == []
        assert "ivo" not in cut.gallery.characters() or cut.gallery.thumbnail("ivo")
        assert cut.importer.import_paths([source]).skipped == []
        assert state(cut) == state(services)


@pytest.mark.known_fault("one bad log breaks the whole list")
def test_bad_logs_are_named_and_kept_and_the_good_one_is_listed(services, tmp_path):
    logs = {"a.json": b"null", "b.json": b"", "c.json": b'{"internal": [["Hi", '}
    logs["d.json"] = as_file(tgw_chat(["Cross?", "Aye"]))
    outcome = services.importer.import_paths([write_files(tmp_path / "logs", logs)])
    assert [chat.title for chat in services.store.chats()] == ["d"]
    assert [Path(each.path).name for each in outcome.skipped] == ["a.json", "b.json", "c.json"]
    assert files_in(tmp_path / "logs") == logs


def test_names_with_accents_survive_a_legacy_locale(tmp_path):
    files = {"Zoë.yaml": "greeting: Olá", "Café 日本.yaml": "top_k: 7", "Été.json": WORLD}
    arguments = "import", write_files(tmp_path / "à moi", files), "--json"
    result = subprocess.run(
        [sys.executable, "-c", "import server; server.main()", *arguments, "--data-dir", "dä ta"],
        cwd=tmp_path,
        env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        check=True,
    )
    ids = {each["id"] for each in json.loads(result.stdout)["imported"]}
    assert ids == {"zoë", "Café 日本", "été"}
    assert Services(tmp_path / "dä ta").gallery.characters()["zoë"] == "Zoë"
