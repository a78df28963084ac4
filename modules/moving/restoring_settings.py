"""The settings in a backup. Each fills a gap, and none replaces one that was made here."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from modules.characters.gallery import Imported
from modules.characters.values import as_texts, as_whole, some
from modules.chat.chats import Setup
from modules.extensions.host import Extensions
from modules.moving.backups import LAST_MODEL, RECORDS
from modules.moving.chat_formats.draft import clean
from modules.moving.chat_formats.own import setup_from
from modules.moving.outcome import Outcome
from modules.moving.restoring import section
from modules.storage.database import Database
from modules.storage.records import Records


@dataclass(frozen=True)
class SettingsRestorer:
    data: Path
    database: Database
    extensions: Extensions

    def restore(self, document: Any, followed: Callable[[Setup], Setup], outcome: Outcome) -> None:
        self._preferences(section(document, "preferences"), followed, outcome)
        self._models(section(document, "models"), outcome)
        self._extensions(section(document, "extensions"), outcome)

    def _preferences(
        self, theirs: dict[str, Any], followed: Callable[[Setup], Setup], outcome: Outcome
    ) -> None:
        records = Records(self.database, RECORDS["preferences"])
        if folders := as_texts(theirs.pop("model_folders", None)):
            present = [*filter(os.path.isdir, folders)]
            merged = dict.fromkeys([*(records.get("model_folders") or []), *present])
            records.set("model_folders", list(merged))
            if absent := [clean(folder) for folder in folders if folder not in present]:
                outcome.remarks.append(f"{some(absent)}: That folder of models is not here.")
        if "usual_setup" in theirs:
            theirs["usual_setup"] = asdict(followed(setup_from(theirs["usual_setup"])))
        theirs |= {k: as_whole(v) for k, v in theirs.items() if k.endswith("_budget")}
        for name, value in theirs.items():
            if name != LAST_MODEL and value is not None and records.get(name) is None:
                records.set(name, value)

    def _models(self, theirs: dict[str, Any], outcome: Outcome) -> None:
        records = Records(self.database, RECORDS["models"])
        for name in filter(lambda name: section(theirs, name), theirs):
            path = self.data / name  # only a record's name; nothing is read or written there
            if is_new := records.get(str(path)) is None:
                records.set(str(path), theirs[name])
            outcome.add(Imported("model-settings", clean(str(path)), clean(path.name), (), is_new))

    def _extensions(self, theirs: dict[str, Any], outcome: Outcome) -> None:
        """Whether one is on is not taken: that would run its code."""
        records, has_changed, were_on = Records(self.database, RECORDS["extensions"]), False, []
        for name in theirs:
            saved, ours = section(theirs, name), records.get(name) or {}
            taken: dict[str, Any] = {"enabled": False} if saved.get("enabled") is False else {}
            if (place := as_whole(saved.get("place"))) is not None:
                taken["place"] = place
            merged = taken | ours
            if settings := section(saved, "settings"):
                merged["settings"] = settings | section(ours, "settings")
            if merged != ours:
                records.set(name, merged)
                has_changed = True
            if saved.get("enabled") and not self.extensions.is_enabled(name):
                were_on.append(clean(name))
        if has_changed:
            self.extensions.reload()
        if were_on:
            outcome.remarks.append(
                f"{some(were_on, 20)}: An import turns on no extension. The Extensions tab does."
            )
