"""Imports a backup. What is here wins, and whatever gets a new name takes its references along."""

import json
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from loaders.errors import LoadstoneError
from modules.characters.choices import Choices
from modules.characters.gallery import Imported
from modules.characters.values import (
    as_text,
    as_texts,
    as_whole,
    bad_file,
    dig,
    json_bytes,
    parse,
    some,
)
from modules.chat.chats import Setup
from modules.chat.names import folded
from modules.files import decode_text
from modules.moving import backups
from modules.moving.chat_formats import own
from modules.moving.intake import Intake
from modules.moving.outcome import Outcome
from modules.moving.placing import Placer, by_stem
from modules.moving.zips import check_whole, unpacked
from modules.parsing import parse_document
from modules.paths import inside

_WITH_IDS = ("lorebooks", "personas", "characters")
_ALONE = (backups.MANIFEST, backups.SETTINGS, backups.CHOICES, backups.PRESET_NAMES)


class Restoration:
    def __init__(self, archive: zipfile.ZipFile, source: str, data: Path, outcome: Outcome) -> None:
        """Refuses a damaged one before anything is written."""
        self._archive, self._source, self._data, self._outcome = archive, source, data, outcome
        version = as_whole(dig(self.document(backups.MANIFEST), "version"))
        if not version:
            raise bad_file(f"Its {backups.MANIFEST} states no version.")
        if version > backups.VERSION:
            raise bad_file("It was written by a newer Loadstone. Update Loadstone.")
        check_whole(archive)
        self._members: dict[str, list[str]] = defaultdict(list)
        self._moved: dict[tuple[str, str], str] = {}  # by folder and folded stem
        self._former: dict[str, Any] = {}  # presets' names there, by folded former name

    def document(self, name: str) -> dict[str, Any]:
        """Empty if it is absent."""
        if name not in self._archive.NameToInfo:
            return {}
        if not isinstance(document := parse_document(unpacked(self._archive, name)), dict):
            raise bad_file(f"Its {name} is not a JSON object.")
        return document

    def restore_files(self) -> None:
        self._sort_members()
        with self._outcome.trying(f"{self._source}: {backups.PRESET_NAMES}"):
            self._former = section(self.document(backups.PRESET_NAMES), "renamed")
        for folder in backups.FOLDERS:  # characters name lorebooks and presets, so follow them
            numbering = "{}-{}" if folder in _WITH_IDS else "{} ({})"
            reserved = self._former_here() if folder == "presets" else {}  # chats here use them
            placer = Placer(self._data / folder, numbering, reserved)
            for stem, names in by_stem(self._members[folder]).items():
                with self._outcome.trying(f"{self._source}: {folder}/{names[0]}"):
                    self._restore(placer, folder, stem, names)
        self._fill(backups.CHOICES, self._choices)
        self._fill(backups.PRESET_NAMES, self._preset_names)

    def restore_chats(self, intake: Intake) -> None:
        for name in self._members["chats"]:
            with self._outcome.trying(f"{self._source}: chats/{name}"):
                read = own.read(_json_object(unpacked(self._archive, f"chats/{name}")))
                chat = replace(read.whole.chat, setup=self.followed(read.whole.chat.setup))
                intake.add(replace(read.whole, chat=chat), read.prompts)

    def followed(self, setup: Setup) -> Setup:
        return replace(
            setup,
            character=setup.character and self._here("characters", setup.character),
            persona=setup.persona and self._here("personas", setup.persona),
            preset=setup.preset and self._preset(setup.preset),
            versus_preset=setup.versus_preset and self._preset(setup.versus_preset),
        )

    def _sort_members(self) -> None:
        strays = []
        for member in dict.fromkeys(self._archive.namelist()):
            folder, _, name = member.partition("/")
            if member in _ALONE or member.endswith("/"):
                continue
            if folder in (*backups.FOLDERS, "chats") and _is_plain(name):
                self._members[folder].append(name)
            else:
                strays.append(repr(member[:100]))
        if strays:
            self._outcome.remarks.append(f"{some(strays)}: Left out, for its name or its folder.")

    def _restore(self, placer: Placer, folder: str, stem: str, names: list[str]) -> None:
        files = {name[len(stem) :]: unpacked(self._archive, f"{folder}/{name}") for name in names}
        title = stem
        for suffix in files.keys() & {".json", ".yaml", ".yml"} if folder in _WITH_IDS else ():
            with suppress(LoadstoneError):  # a damaged file is the user's too, and comes as it is
                document = parse(files[suffix])
                title = as_text(dig(document, "data", "name") or dig(document, "name")) or stem
                if self._follow_links(dig(document, "data", "extensions", "loadstone")):
                    files[suffix] = json_bytes(document)
        here, is_new = placer.put(stem, files)
        self._moved[folder, folded(stem)] = here
        notes = (f"Another was called {stem} here, so this one is {here}.",) * (here != stem)
        title = " ".join(title.split()) if folder in _WITH_IDS else here
        self._outcome.add(Imported(folder.removesuffix("s"), here, title, notes, is_new))

    def _follow_links(self, links: Any) -> bool:
        """Changes a card's own, and says whether it had to."""
        if not isinstance(links, dict):
            return False
        before = dict(links)
        if isinstance(books := links.get("lorebooks"), list):
            links["lorebooks"] = [self._here("lorebooks", id_) for id_ in as_texts(books)]
        if isinstance(preset := links.get("preset"), str):
            links["preset"] = self._preset(preset)
        return links != before

    def _here(self, folder: str, stem: str) -> str:
        here = self._moved.get((folder, folded(stem)), stem)
        return stem if folded(here) == folded(stem) else here

    def _preset(self, name: str) -> str:
        """A former name can stay, unless it would lead elsewhere here."""
        if ("presets", folded(name)) in self._moved or folded(name) not in self._former:
            return self._here("presets", name)
        present = as_text(self._former[folded(name)])
        stems = {folded(path.stem) for path in (self._data / "presets").glob("*")}
        leads_to = self._former_here().get(folded(name), present)
        here = self._here("presets", present)
        return name if folded(name) not in stems and leads_to == here == present else here

    def _former_here(self) -> dict[str, Any]:
        renamed = Choices(self._data / backups.PRESET_NAMES).get("renamed")
        return renamed if isinstance(renamed, dict) else {}

    def _fill(self, name: str, merge: Callable[[dict[str, Any], dict[str, Any]], Any]) -> None:
        """A small file of choices gains those that have not been made here."""
        with self._outcome.trying(f"{self._source}: {name}"):
            if theirs := self.document(name):
                with Choices(self._data / name).editing() as ours:
                    ours |= merge(theirs, ours)

    def _choices(self, theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        if persona := as_text(theirs.get("default_persona")):
            theirs["default_persona"] = self._here("personas", persona)
        if books := as_texts(theirs.get("lorebooks_in_every_chat")):
            theirs["lorebooks_in_every_chat"] = [self._here("lorebooks", id_) for id_ in books]
        return theirs | ours

    def _preset_names(self, theirs: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
        renamed = {old: self._here("presets", as_text(new)) for old, new in self._former.items()}
        default = ours.get("default") or self._preset(as_text(theirs.get("default")))
        return theirs | ours | {"default": default, "renamed": renamed | section(ours, "renamed")}


def section(document: Any, name: str) -> dict[str, Any]:
    return found if isinstance(found := dig(document, name), dict) else {}


def _is_plain(name: str) -> bool:
    try:
        return inside(Path(), name).name == name and not name.startswith(".")
    except LoadstoneError:
        return False


def _json_object(data: bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(decode_text(data)), dict):
            return document
    raise bad_file("It is not a JSON object.")
