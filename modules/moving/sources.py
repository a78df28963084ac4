"""Finds what may be imported in a folder, which may be another app's whole installation.

A link is followed only to models, which are not copied: a folder from someone else could
otherwise bring in any file of the user's.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.files import decode_text, read_at_most
from modules.library.catalog import Library
from modules.moving.backups import MANIFEST
from modules.moving.chat_formats.draft import clean
from modules.moving.incoming import is_link
from modules.moving.model_settings import FILE_NAME
from modules.moving.outcome import Skipped

CONVERSATIONS = re.compile(r"conversations(-\d+)?\.json", re.IGNORECASE)  # ChatGPT's
MAX_FLAGS_BYTES = 2**20

# In text-generation-webui and SillyTavern, only these hold what we can use.
_DOCUMENTS = {
    *("characters", "presets", "users", "worlds", "group chats"),
    *("textgen settings", "koboldai settings", "openai settings", "novelai settings"),
}
_ON_THE_WAY = {"user_data", "data", "public"}
_INSIDE_AN_APP = _DOCUMENTS | _ON_THE_WAY | {"logs", "chats", "models"}
_SIGNS_OF_AN_APP = {
    *("server.py", "server.js", "user_data", "cmd_flags.txt", "instruction-templates"),
    *("settings.yaml", "textgen settings", "user avatars", "group chats"),
}
_NEVER = {"node_modules", "installer_files", "site-packages", "__pycache__", "models", "loras"}
_SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_WEIGHTS = (".safetensors", ".bin", ".pt", ".gguf")
_MODEL_DIR = re.compile(r"""^[^#\n]*--model-dir[ =]+(?:"(.+?)"|'(.+?)'|(\S+))""", re.MULTILINE)


@dataclass(frozen=True)
class ModelFolder:
    path: Path


@dataclass(frozen=True)
class Notebook:
    path: Path


@dataclass(frozen=True)
class TavernSettings:
    path: Path


@dataclass(frozen=True)
class UnpackedBackup:
    path: Path  # Safari unpacks what it downloads


Part = ModelFolder | Notebook | TavernSettings | UnpackedBackup
Found = Path | Part | Skipped


def found_in(folder: Path, is_deep: bool = True) -> Iterator[Found]:
    """Each file to try, and each folder that was left out for a reason worth giving."""
    try:
        names = {name.lower() for name in os.listdir(folder)}
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        folders = {path: None for path in paths if path.is_dir()}
    except OSError as error:
        yield Skipped(str(folder), f"It cannot be read: {error.strerror}.")
        return
    if names & _SIGNS_OF_AN_ENVIRONMENT:
        yield Skipped(str(folder), "It is a Python environment.")
    elif "config.json" in names and any(name.endswith(_WEIGHTS) for name in names):
        yield Skipped(str(folder), "It is a model. Use it where it is, with --model-dir.")
    elif "loadstone.db" in names:
        yield Skipped(
            str(folder), "It is a data folder. Import the backup that `export all` makes."
        )
    elif MANIFEST in names:
        yield UnpackedBackup(folder)
    elif FILE_NAME in names and Library([folder]).paths():
        yield ModelFolder(folder)
    elif "chat.html" in names and any(map(CONVERSATIONS.fullmatch, names)):
        yield from (_link(path) or path for path in paths if CONVERSATIONS.fullmatch(path.name))
    elif folder.name.lower() == "logs":
        yield from _in_logs(folder)
    elif _is_an_app(folder, names):
        for path in folders:
            yield from _in_app(path)
        yield from _models_named_in_flags(folder)
    else:
        yield from (_link(path) or named(path) for path in paths if path not in folders)
        # Under an app's characters are their expressions, or old instruction templates.
        for path in folders if is_deep else ():
            yield from _in_subfolder(path)


def named(file: Path) -> Found:
    """Models' settings are read with the models beside them."""
    return ModelFolder(file.parent) if file.name == FILE_NAME and file.exists() else file


def _link(path: Path) -> Skipped | None:
    reason = "It is a link. To import what it leads to, name it."
    return Skipped(str(path), reason) if is_link(path) else None


def _is_an_app(folder: Path, names: set[str]) -> bool:
    if names & _SIGNS_OF_AN_APP or folder.name.lower() == "user_data":
        return bool(names & _INSIDE_AN_APP)
    return "models" in names and bool(names & {"characters", "presets", "logs"})


def _in_subfolder(folder: Path) -> Iterator[Found]:
    if link := _link(folder):
        yield link
    elif folder.name.lower() in _NEVER:
        yield Skipped(str(folder), "A folder of this name holds models or code.")
    else:
        yield from found_in(folder)


def _in_app(folder: Path) -> Iterator[Found]:
    """`folder` is in an app's root, its data folder, or the folder of one of its users."""
    name = folder.name.lower()
    if name == "models":
        yield ModelFolder(folder)
    elif name in _INSIDE_AN_APP and (link := _link(folder)):
        yield link
    elif name in _DOCUMENTS or name in ("logs", "chats"):
        yield from found_in(folder, is_deep=name == "chats")
    elif name == "user avatars" and (settings := folder.with_name("settings.json")).is_file():
        yield _link(settings) or TavernSettings(settings)
    elif name in _ON_THE_WAY:
        for path in sorted(folder.glob("*/*/" if name == "data" else "*/")):
            if link := _link(path.parent):  # a user's folder
                yield link
            elif path.name.lower() not in _ON_THE_WAY:
                yield from _in_app(path)


def _in_logs(logs: Path) -> Iterator[Found]:
    waiting = sorted(logs.glob("[!.]*"), reverse=True)
    while waiting:
        path = waiting.pop()
        is_state = path.name == "chat_state.json" or path.name.startswith("session_")
        if link := _link(path):
            yield link
        elif os.path.isdir(path):
            waiting += sorted(path.glob("[!.]*"), reverse=True)
        elif path.parent == logs / "notebook" and path.suffix == ".txt":
            yield Notebook(path)
        elif ".json" in path.name and not (is_state and path.parent == logs):
            yield path


def _models_named_in_flags(app: Path) -> Iterator[Found]:
    root = app.parent if app.name.lower() == "user_data" else app
    for flags in filter(os.path.isfile, (app / "CMD_FLAGS.txt", app / "user_data/CMD_FLAGS.txt")):
        try:
            stated = _MODEL_DIR.findall(decode_text(read_at_most(flags, MAX_FLAGS_BYTES)))
        except LoadstoneError as error:
            yield Skipped(str(flags), str(error))
        else:
            folders = (os.path.expanduser(clean("".join(each))) for each in stated)
            yield from (ModelFolder(root / folder) for folder in folders)
