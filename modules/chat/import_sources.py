"""Finds what may be imported in a folder, which may be another app's whole installation."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NO_CHATS = "Chats and backups cannot be imported yet."

# In text-generation-webui and SillyTavern, only these hold what we can use.
_WANTED = {
    *("characters", "presets", "users", "worlds"),
    *("textgen settings", "koboldai settings", "openai settings", "novelai settings"),
}
_ON_THE_WAY = {"user_data", "data", "public"}
_SIGNS_OF_AN_APP = {
    *("server.py", "server.js", "user_data", "cmd_flags.txt", "instruction-templates"),
    *("settings.yaml", "textgen settings", "user avatars", "group chats"),
}
_CHATS = {"chats", "group chats", "logs", "backups"}
_NEVER = {"node_modules", "installer_files", "site-packages", "__pycache__", "models", "loras"}
_SIGNS_OF_AN_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_WEIGHTS = (".safetensors", ".bin", ".pt", ".gguf")


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


def files_in(folder: Path, is_deep: bool = True) -> Iterator[Path | Skipped]:
    """Each file to try, and each folder that was left out for a reason worth giving."""
    try:
        entries = {path.name.lower(): path for path in folder.iterdir()}
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        folders = [path for path in paths if path.is_dir()]
    except OSError as error:
        yield Skipped(str(folder), f"It cannot be read: {error.strerror}.")
        return
    if entries.keys() & _SIGNS_OF_AN_ENVIRONMENT:
        yield Skipped(str(folder), "It is a Python environment.")
    elif "config.json" in entries and any(name.endswith(_WEIGHTS) for name in entries):
        yield Skipped(str(folder), "It is a model. Use it where it is, with --model-dir.")
    elif entries.keys() & _SIGNS_OF_AN_APP and entries.keys() & (_WANTED | _ON_THE_WAY):
        for path in folders:
            yield from _in_app(path)
    else:
        yield from (path for path in paths if path not in folders)
        # Under an app's characters are their expressions, or old instruction templates.
        for path in folders if is_deep else ():
            yield from _in_subfolder(path)


def _in_subfolder(folder: Path) -> Iterator[Path | Skipped]:
    if folder.name.lower() in _CHATS:
        yield Skipped(str(folder), NO_CHATS)
    elif folder.is_symlink():
        yield Skipped(str(folder), "It is a link. To import what it leads to, name it.")
    elif folder.name.lower() in _NEVER:
        yield Skipped(str(folder), "A folder of this name holds models or code.")
    else:
        yield from files_in(folder)


def _in_app(folder: Path) -> Iterator[Path | Skipped]:
    """`folder` is in an app's root, its data folder, or the folder of one of its users."""
    name = folder.name.lower()
    if name in _WANTED:
        yield from files_in(folder, is_deep=False)
    elif name in _CHATS and any(folder.glob("*")):
        yield Skipped(str(folder), NO_CHATS)
    elif name == "user avatars":
        yield Skipped(str(folder), "SillyTavern's personas cannot be imported.")
    elif name in _ON_THE_WAY:
        for path in sorted(folder.glob("*/*/" if name == "data" else "*/")):
            if path.name.lower() not in _ON_THE_WAY:
                yield from _in_app(path)
