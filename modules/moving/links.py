"""Finds here the characters, personas and presets that imported chats name."""

from dataclasses import replace
from functools import cached_property

from modules.characters.gallery import Gallery, Imported
from modules.chat.chats import Setup
from modules.chat.names import folded
from modules.chat.presets.collection import Presets


class Links:
    def __init__(self, gallery: Gallery, presets: Presets) -> None:
        self._gallery, self._presets = gallery, presets
        self._just_imported: dict[str, tuple[str, str]] = {}

    def note(self, file_stem: str, character: Imported) -> None:
        """Other apps know a character by its file's name, which need not be its own."""
        self._just_imported.setdefault(folded(character.name), (character.id, character.name))
        self._just_imported[folded(file_stem)] = character.id, character.name

    def character(self, wanted: str) -> tuple[tuple[str, str] | None, list[str]]:
        """Its id and name, or else a note on why there is none."""
        if not wanted or folded(wanted) in self._just_imported:
            return self._just_imported.get(folded(wanted)), []
        called = [pair for pair in self._characters.items() if folded(wanted) == folded(pair[1])]
        called = called or [pair for pair in self._characters.items() if folded(wanted) == pair[0]]
        if len(called) == 1:
            return called[0], []
        how_many = "More than one" if called else "No"
        return None, [f"{how_many} character here is called {wanted}, so the chat has none."]

    def present(self, setup: Setup) -> tuple[Setup, list[str]]:
        """Without what is not here, and a note on each of those."""
        absent = {
            "character": setup.character not in self._characters,
            "persona": setup.persona not in (*self._gallery.personas(), "user"),
            "preset": not self._presets.current_name(setup.preset or ""),
        }
        lost = {kind: name for kind in absent if absent[kind] and (name := getattr(setup, kind))}
        notes = [f"Its {kind}, {name}, is not here." for kind, name in lost.items()]
        return replace(setup, **dict.fromkeys(lost)), notes

    @cached_property
    def _characters(self) -> dict[str, str]:
        return self._gallery.characters()
