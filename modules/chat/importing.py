"""Imports files and folders: characters, lorebooks, personas and presets. Nothing is replaced."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loaders.errors import LoadstoneError
from loaders.settings import listed
from modules.characters.gallery import Gallery, Imported
from modules.chat.import_sources import NO_CHATS, Skipped, files_in
from modules.chat.presets import Presets
from modules.files import decode_text

LARGEST_BYTES = 256 * 2**20
LARGEST_OTHER_BYTES = 16 * 2**20  # an extension may read any format, but a film is none
PICTURES = (".png", ".jpg", ".jpeg", ".webp")
_DOCUMENTS = (".yaml", ".yml", ".json")
_CHAT_KEYS = re.compile(
    r'"(internal|data_visible|chat_metadata|mapping|messages|conversations)"\s*:'
)


@dataclass
class Outcome:
    imported: list[Imported] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """Each once, after the names that it is about."""
        about: dict[str, list[str]] = {}
        for each in self.imported:
            for note in each.notes:
                about.setdefault(note, []).append(each.name)
        return [f"{listed(names)}: {note}" for note, names in about.items()]


@dataclass(frozen=True)
class Importer:
    gallery: Gallery
    presets: Presets

    def import_file(self, data: bytes, file_name: str, picture: bytes | None = None) -> Imported:
        if not data.strip():
            raise LoadstoneError("It is empty.", "bad_file")
        if imported := self.gallery.import_file(data, file_name, picture):
            return imported
        if preset := self.presets.import_file(data, file_name):
            return Imported("preset", preset.name, preset.name, preset.notes)
        is_archive = file_name.lower().endswith((".jsonl", ".zip"))
        if is_archive or _CHAT_KEYS.search(decode_text(data[:100_000])):
            raise LoadstoneError(NO_CHATS, "bad_file")
        raise LoadstoneError("It is not a character, lorebook, persona or preset.", "bad_file")

    def import_paths(self, paths: Sequence[Path]) -> Outcome:
        """One bad file does not stop the others."""
        outcome, files = Outcome(), []
        for path in paths:
            found: list[Path | Skipped] = list(files_in(path)) if path.is_dir() else [path]
            if not found:
                found.append(Skipped(str(path), "It holds no characters, lorebooks or presets."))
            outcome.skipped += [each for each in found if isinstance(each, Skipped)]
            files += [each for each in found if isinstance(each, Path)]
        portraits: set[Path | None] = set()
        # Pictures come last, when it is known which went with a character.
        for path in sorted(dict.fromkeys(files), key=lambda path: path.suffix.lower() in PICTURES):
            picture = _picture_beside(path)
            try:
                portrait = _read(picture) if picture else None
                imported = self.import_file(_read(path), path.name, portrait)
            except (LoadstoneError, OSError) as error:
                if path not in portraits:
                    outcome.skipped.append(Skipped(str(path), _cause(error)))
            else:
                outcome.imported.append(imported)
                if imported.kind in ("character", "persona"):
                    portraits.add(picture)
        return outcome


def _picture_beside(path: Path) -> Path | None:
    if path.suffix.lower() not in _DOCUMENTS:
        return None
    candidates = (path.with_suffix(s) for suffix in PICTURES for s in (suffix, suffix.upper()))
    return next(filter(Path.is_file, candidates), None)


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise LoadstoneError("There is no such file or folder.")
    is_usual = path.suffix.lower() in (*PICTURES, *_DOCUMENTS, ".charx")
    if path.stat().st_size > (LARGEST_BYTES if is_usual else LARGEST_OTHER_BYTES):
        raise LoadstoneError("It is too large to be a character, lorebook or preset.")
    return path.read_bytes()


def _cause(error: Exception) -> str:
    return f"{error.strerror}: {error.filename}" if isinstance(error, OSError) else str(error)
