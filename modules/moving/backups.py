"""One zip of everything that the user made. Its lasting format is in docs/reference/formats.md."""

import re
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from modules.characters.values import json_bytes
from modules.chat.exporting import as_json
from modules.chat.store import ChatStore
from modules.moving.placing import files_in, new_file
from modules.receipts.hashes import RECORD_KIND, Hashes
from modules.storage.database import Database
from modules.storage.records import Records

MANIFEST, VERSION = "loadstone-backup.json", 1
FOLDERS = ("lorebooks", "presets", "personas", "characters", "notebooks", "comparisons")
CHOICES, PRESET_NAMES, SETTINGS = "gallery.json", "presets/.names.json", "settings.json"
# The sections of SETTINGS, and the kind of record that each holds.
RECORDS = {"preferences": "preference", "models": "load_settings", "extensions": "extension"}
LAST_MODEL = "last_model"  # a preference that stays behind, so that no import starts a model

# An extension's setting is taken for a secret by the last word of its name.
_SECRET = re.compile(r"(?i)(key|token|secret|pass(word|phrase|wd)?|credentials?|auth|cookie)$")


@dataclass(frozen=True)
class Backups:
    data: Path
    database_path: Path | None

    def write(self, path: Path) -> None:
        with new_file(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            manifest = {"version": VERSION, "created_at": time.time()}
            archive.writestr(MANIFEST, json_bytes(manifest))
            # Chats first: whatever they name was made before them, so the files will have it.
            for members in (self._from_database(), self._from_files()):
                for name, data in members:
                    archive.writestr(name.encode(errors="replace").decode(), data)

    def _from_database(self) -> Iterator[tuple[str, bytes]]:
        """A connection of its own sees one moment, and holds up no reply."""
        with closing(Database(self.database_path)) as database:
            database.run("BEGIN")
            settings = {name: Records(database, kind).by_name() for name, kind in RECORDS.items()}
            settings["preferences"].pop(LAST_MODEL, None)
            settings["models"] = {self._portable(k): v for k, v in settings["models"].items()}
            for saved in settings["extensions"].values():
                _drop_secrets(saved.get("settings", {}))
            yield SETTINGS, json_bytes(settings)
            store, hashes = ChatStore(database), Hashes(Records(database, RECORD_KIND))
            for chat in store.chats():
                whole = store.whole(chat)
                replies = (each.id for each in whole.messages if each.role == "assistant")
                prompts = {id_: prompt for id_ in replies if (prompt := store.prompt(id_))}
                cited = dict.fromkeys(id_ for each in whole.messages for id_ in each.receipts)
                receipts = filter(None, map(store.receipts.find, cited))
                whole = replace(whole, receipts=[*map(hashes.filled_in, receipts)])
                yield f"chats/{chat.id}.json", as_json(whole, prompts)

    def _from_files(self) -> Iterator[tuple[str, bytes]]:
        paths = [path for folder in FOLDERS for path in files_in(self.data / folder)]
        paths = [path for path in paths if path.suffix != ".lock"]
        for path in (*paths, self.data / CHOICES, self.data / PRESET_NAMES):
            with suppress(FileNotFoundError):
                yield path.relative_to(self.data).as_posix(), path.read_bytes()

    def _portable(self, model: str) -> str:
        """A downloaded model keeps its settings when the data folder moves."""
        path = Path(model)
        return path.relative_to(self.data).as_posix() if path.is_relative_to(self.data) else model


def _drop_secrets(settings: dict[str, Any]) -> None:
    for name in [*filter(_SECRET.search, settings)]:
        if isinstance(settings[name], str):
            del settings[name]
