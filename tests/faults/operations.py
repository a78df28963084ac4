"""The commands that are killed, and what each should end up having made."""

import hashlib
import json
import random
import shutil
import sysconfig
import textwrap
from contextlib import closing

import numpy as np
import safetensors.numpy

from modules.environments.environment import Environment
from modules.library.catalog import Broken, Library
from modules.paths import ROOT
from modules.services import Services
from modules.storage.database import Database
from modules.storage.migrations import STEPS
from tests.faults.commands import Command
from tests.faults.wreckage import copy_of
from tests.support import moving
from tests.support.guide import write_files
from tests.support.models import write_gguf
from tests.support.tiny import edit_json
from tests.support.wheels import write_wheel

_CHATS = "SELECT id, title, setup FROM chats"
_OLD_MESSAGE = "INSERT INTO messages VALUES (?, ?, ?, 'user', ?, '', 'complete', '{}', 1)"
_MESSAGES = "SELECT chat_id, role, content, status FROM messages ORDER BY id"


class Download(Command):
    arguments, window = ("download", "o/m"), r"\.partial"

    def __init__(self, hub, folder):
        hub.add_folder("o/m", folder)
        self._hub = hub

    def prepare(self, folder):
        return {"HF_ENDPOINT": self._hub.url, "HF_HUB_OFFLINE": "0"}

    def made(self, folder):
        """One that lacks a file may be listed, but only as broken."""
        return {
            each.name: _digests(each.files[0].parent)
            for each in Library([folder / "data/models"]).scan()
            if not isinstance(each, Broken)
        }


class Repack(Command):
    def __init__(self, folder):
        self.arguments = (
            "run",
            folder,
            "Hi",
            "--loader=llama.cpp",
            "--threads=1",
            "--max-tokens=1",
        )
        self._size = (folder / "model.safetensors").stat().st_size

    def made(self, folder):
        return _digests(folder / "data/repacked", "*-exact-*.gguf")

    def is_midway(self, folder, whole):
        return any(folder.glob("data/repacked/*.partial"))

    def aim(self, steps, draw):
        """The worker does the writing, so the moment is told by how much it has written."""
        size = draw.random() * self._size
        return 0, lambda run: any(
            each.stat().st_size >= size for each in run.folder.glob("data/repacked/*.partial")
        )


class Import(Command):
    window = r"data.(characters|presets|notebooks|loadstone\.db)"

    def __init__(self, source):
        self.arguments = "import", source

    def made(self, folder):
        files = {
            f"{kind}/{name}": digest
            for kind in ("characters", "presets", "notebooks")
            for name, digest in _digests(folder / "data" / kind).items()
        }
        with copy_of(folder / "data/loadstone.db") as ask:
            if not ask("SELECT 1 FROM sqlite_master WHERE name = 'chats'"):
                return files
            chats = {id_: [title, setup] for id_, title, setup in ask(_CHATS)}
            for chat_id, *message in ask(_MESSAGES):
                chats[chat_id].append(message)
        named = {chat[0]: chat for chat in chats.values()}
        assert len(named) == len(chats), "a chat came twice"
        return files | named


class Install(Command):
    window = r"environments.guest(?!.*site-packages.pip.)"  # pip's files would swamp the rest
    _APP = """
        from loaders.engines.kit import *
        from modules.extensions.hooks import hook

        @hook
        def loaders():
            engine = EngineSpec("engine", packages=["bulky"])
            return [LoaderSpec("guest", lambda *_: Misfit("No."), lambda *_: None, engine)]
    """

    def __init__(self, folder):
        self._wheels, self._names = folder, ("numpy", "jinja2", "bulky", *"abcdefgh")
        files = {"app.py": textwrap.dedent(self._APP), "engine.py": ""}
        pins = {"requirements/guest.txt": "".join(f"{name}==1\n" for name in self._names)}
        extension = write_files(folder / "guest", files | pins)
        for name in self._names:
            write_wheel(folder, name, "1", "".join(f"v{n} = {n}\n" for n in range(3000)))
        self.arguments = "loaders", "install", "guest", "--extensions", extension

    def prepare(self, folder):
        index = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": self._wheels.as_uri(), "PIP_CONSTRAINT": ""}
        return index | {"LOADSTONE_CACHE": str(folder / "cache")}

    def made(self, folder):
        found = (Environment(path) for path in folder.glob("cache/environments/guest-*/"))
        return {
            each.folder.name: (each.versions(), _digests(each.packages, "*.py"))
            for each in found
            if each.record
        }


class Migration(Command):
    arguments, window = ("export", "chat", "0"), r"sqlite3\.connect"

    def __init__(self, folder):
        self._old, draw = folder / "old.db", random.Random(0)
        with closing(Database(self._old, STEPS[:1])) as database, database.transaction():
            for number in range(1, 10_001):
                chat, parent = str((number - 1) // 50), number - 1 if number % 50 != 1 else None
                database.run("INSERT OR IGNORE INTO chats VALUES (?, 'Old', NULL, 1)", (chat,))
                values = number, chat, parent, draw.randbytes(150).hex(" ", 3)
                database.run(_OLD_MESSAGE, values)
                database.run("UPDATE chats SET leaf_id = ? WHERE id = ?", (number, chat))
            self._messages = database.run(_MESSAGES)

    def prepare(self, folder):
        (folder / "data").mkdir()
        shutil.copy(self._old, folder / "data/loadstone.db")
        return {}

    def made(self, folder):
        with copy_of(folder / "data/loadstone.db") as ask:
            has_all = ask(_MESSAGES) == self._messages
            assert has_all
            ((version,),) = ask("PRAGMA user_version")
            return {} if version == 1 else {"schema": ask("SELECT sql FROM sqlite_master")}


class Launch(Command):
    """Of a server, with its child and its daemon."""

    window = r"keeper\.py"

    def __init__(self, gguf, folder):
        extension = shutil.copytree(ROOT / "tests/support/servers/extension", folder / "served")
        flags = "--loader=served", "--threads=1", "--max-tokens=3", "--json"
        self.arguments = "run", gguf, "Hi", "--extensions", extension, *flags

    def prepare(self, folder):
        return {"SERVED_PACKAGES": sysconfig.get_path("platlib")}

    def made(self, folder):
        return {"reply": True} if b"finish_reason" in (folder / "output.txt").read_bytes() else {}

    def aim(self, steps, draw):
        while (aimed := super().aim(steps, draw))[0]:  # held at its one step, it has not begun
            pass
        return aimed


def widened(model, folder):
    """With zeros, so that it computes the same and takes a while to repack or fetch."""
    weights, extra = shutil.copytree(model, folder) / "model.safetensors", 16_288
    tensors = safetensors.numpy.load_file(weights)
    for name in [name for name in tensors if ".mlp." in name]:
        padding = [(0, 0), (0, extra)] if "down_proj" in name else [(0, extra), (0, 0)]
        tensors[name] = np.pad(tensors[name], padding)
    safetensors.numpy.save_file(tensors, weights, {"format": "pt"})
    width = json.loads((folder / "config.json").read_bytes())["intermediate_size"]
    edit_json(folder / "config.json", intermediate_size=width + extra)
    return folder


def split_gguf(folder):
    tensors = {name: np.full((1024, 1024), ord(name), np.float32) for name in "abcde"}
    return write_gguf(folder / "m.gguf", tensors=tensors, split_max_tensors=1).parent


def other_apps_folder(folder):
    files = {}
    for n in range(6):
        files[f"characters/Ivo{n}.yaml"] = f"name: Ivo{n}\ngreeting: Hello\ncontext: Ferry {n}."
        files[f"characters/Ivo{n}.png"] = moving.picture((n, 0, 0))
        files[f"presets/Mine{n}.yaml"] = f"temperature: 0.{n + 1}"
        files[f"logs/notebook/Tale{n}.txt"] = f"Once upon a time {n}. " * 500
        for day in range(10, 18):
            rows = ([f"Question {n} {day} {turn}", "Answer. " * 40] for turn in range(50))
            files[f"logs/chat/Ivo{n}/202401{day}-10-00-00.json"] = moving.tgw_chat(*rows)
    return moving.write_files(folder / "user_data", files).parent


def backup_of(source, folder):
    services = Services(folder / "source")
    services.importer.import_paths([source])
    services.backups.write(folder / "backup.zip")
    return folder / "backup.zip"


def _digests(folder, pattern="[!.]*"):
    files = filter(lambda path: path.is_file(), folder.glob(pattern))
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in files}
