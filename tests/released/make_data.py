"""Writes this version's data folder, for later ones to open: `python -m tests.released.make_data`.

Run it once for each release, and commit the zip. A real model makes the replies, and is left out.
"""

import json
import os
import shutil
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

from modules import VERSION
from modules.characters.card import Persona
from modules.chat.chats import Attachment, Setup
from modules.chat.presets.preset import Preset
from modules.cli.main import main
from modules.library.remote_models import Remote, write_remote
from modules.paths import ROOT, cache_folder
from modules.services import Services
from tests.released.contents import contents
from tests.support.moving import bring, picture, write_files
from tests.support.product import wait_until
from tests.support.released import RELEASED
from tests.support.tiny import tiny_model

LOADING = {"loader": "llama.cpp", "threads": 1, "ctx_size": 512}
LEFT_OUT = ("models", "repacked", "prefixes")  # weights, and caches that may be deleted


def furnish(services):
    gallery, presets = services.gallery, services.presets
    bring(services, {"entries": [{"keys": ["ferry"], "content": "It runs at dawn."}]}, "River.json")
    presets.add(Preset("Former", {"top_k": 7, "max_tokens": 6}))
    presets.set_default(presets.rename("Former", "Mine"))
    links = {"loadstone": {"lorebooks": ["river"], "preset": "Mine"}}
    card = {"name": "Ivo", "description": "A ferryman.", "first_mes": "Hello", "extensions": links}
    card["alternate_greetings"] = ["Well met"]
    gallery.import_file(json.dumps(card).encode(), "Ivo.json", picture())
    gallery.users.set_default(gallery.users.save("", Persona("Zoé", "A traveller.")))
    gallery.books.use_everywhere("river", True)
    services.notebooks.add("Story", "Once upon a time 🦊\n")
    services.extensions.configure("character_cards", {"scan_depth": 3})
    services.archive.make_usual(Setup(system="Be brief."))
    for cache in (services.ledger, services.repacks, services.prefixes):
        cache.set_budget(1.5)
    far = Remote(("http://127.0.0.1:8000/v1",), "far", key_variable="FAR_KEY")
    write_remote(services.remotes.models.path_for("far"), far)


def converse(services):
    chats, store = services.conversations, services.store
    services.advisor.saved_settings.set(str(path := services.data / "models" / "tiny"), LOADING)
    services.remember_model(services.manager.load(services.library.at(path), {}, lambda _: None))

    def last(chat_id):
        wait_until(lambda: not chats.is_replying(chat_id))
        return store.chat(chat_id).leaf_id

    chat_id = chats.set_up(None, Setup("ivo", "zoé", "Former", "Be brief."))
    tickets = Attachment("tickets.txt", "Two, to 東京", 5)
    chats.send(chat_id, last(chat_id), "When is the ferry to 東京?", [tickets])
    chats.regenerate(chat_id, last(chat_id))
    fork = chats.fork(chat_id, last(chat_id))
    services.archive.pin(chat_id, True)
    services.archive.rename(fork, "Cut short")
    question = store.append(fork, last(fork), "user", "And back?")
    store.append(fork, question.id, "assistant", "", "failed", details={"error": "It crashed."})
    store.append(fork, question.id, "assistant", "At du", "writing", reasoning="Let me see.")
    services.ledger.hashes.finish(60)


def use_commands(data, files):
    write_files(files, {"rows.csv": "id,prompt\n1,Hi\n", "text.txt": "The ferry runs. " * 30})
    rows, text = files / "rows.csv", ["--text", files / "text.txt"]
    for words in (
        ["run", "tiny", "Hi"],
        ["batch", "tiny", rows, files / "answers.jsonl"],
        ["lock", "tiny", "--output", files / "loadstone.lock"],
        ["compare", "tiny", "--cache-types", "f16,q8", "--prompts", rows, *text],
        ["bench", "tiny", "--only", "perplexity", "--loader", "llama.cpp", *text],
        ["tune", "tiny"],
        ["export", "chat", "Cut short", "--output", files / "chat.json"],
        ["export", "character", "ivo", "--output", files / "card.png"],
        ["export", "all", files / "backup.zip"],
    ):
        assert main([*map(str, words), "--data-dir", str(data)]) == 0, words


def pack(top, target):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as archive:
        for path in sorted(filter(Path.is_file, top.rglob("*"))):
            if not {*path.relative_to(top).parts} & {*LEFT_OUT}:
                data = path.read_bytes()
                for private in (Path.home(), ROOT, cache_folder()):
                    assert os.fsencode(private) not in data, f"{path} names {private}"
                archive.writestr(path.relative_to(top).as_posix(), data)


def make():
    # Receipts name the model's path, so it lies where it says nothing of this machine.
    (top := Path(tempfile.gettempdir(), f"loadstone-{VERSION}")).mkdir()
    try:
        data, files = top / "data", top / "files"
        tiny_model(data / "models" / "tiny", trained=True)
        with closing(Services(data)) as services:
            furnish(services)
            converse(services)
        use_commands(data, files)
        with closing(Services(data)) as services:
            write_files(top, {"contents.json": contents(services, files)})
        services.database.backups.take()
        pack(top, RELEASED / f"data-{VERSION}.zip")
    finally:
        shutil.rmtree(top)


if __name__ == "__main__":
    make()
