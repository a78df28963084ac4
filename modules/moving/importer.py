"""Imports files and folders. Nothing is replaced, and one bad file does not stop the others."""

import os
import threading
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from modules.characters.gallery import Gallery, Imported
from modules.characters.personas import tavern_personas
from modules.characters.values import bad_file
from modules.chat.names import made_safe
from modules.chat.notebooks import tidied
from modules.chat.presets.collection import Presets
from modules.chat.store import ChatStore
from modules.files import decode_text
from modules.moving import backups, zips
from modules.moving.chat_formats.draft import Draft, clean
from modules.moving.chat_formats.json_values import Damage, values_in
from modules.moving.chat_formats.reading import Read, chats_in
from modules.moving.incoming import (
    DOCUMENTS,
    LARGEST_BYTES,
    PICTURES,
    File,
    picture_beside,
    zipped_again,
)
from modules.moving.intake import Intake, finished
from modules.moving.links import Links
from modules.moving.model_settings import ModelMover
from modules.moving.outcome import Outcome, Skipped
from modules.moving.placing import Placer
from modules.moving.restoring import Restoration
from modules.moving.restoring_settings import SettingsRestorer
from modules.moving.sources import (
    CONVERSATIONS,
    Found,
    ModelFolder,
    Notebook,
    Part,
    TavernSettings,
    UnpackedBackup,
    found_in,
    named,
)
from modules.parsing import parse_document


@dataclass(frozen=True)
class Importer:
    data: Path
    gallery: Gallery
    presets: Presets
    store: ChatStore
    models: ModelMover
    settings: SettingsRestorer
    _turn: threading.Lock = field(default_factory=threading.Lock)  # or two could add the same

    def import_files(self, files: Iterable[tuple[str, bytes]]) -> Outcome:
        """Names and contents. A picture goes with the character of its stem."""
        with self._turn:
            run = _Run(self)
            run.bring([File(PurePosixPath(clean(name)), data) for name, data in files])
        return run.outcome

    def import_paths(self, paths: Sequence[Path]) -> Outcome:
        found = list(dict.fromkeys(each for path in paths for each in _found_at(path)))
        with self._turn:
            run = _Run(self)
            run.bring_found(found)
        return run.outcome


class _Run:
    def __init__(self, importer: Importer) -> None:
        self._to, self.outcome = importer, Outcome()
        self._links = Links(importer.gallery, importer.presets)
        self._intake = Intake(importer.store, self.outcome)

    def bring_found(self, found: Sequence[Found]) -> None:
        self.outcome.skipped += [each for each in found if isinstance(each, Skipped)]
        self.bring([File(each) for each in found if isinstance(each, Path)])
        for part in (each for each in found if isinstance(each, Part)):
            with self.outcome.trying(str(part.path)):
                self._part_of_an_app(part)
        self._intake.flush()

    def bring(self, files: Sequence[File]) -> None:
        """Pictures wait to see which went with a character, and chats wait for the characters."""
        pictures = {f.path.with_suffix(""): f for f in files if f.path.suffix.lower() in PICTURES}
        portraits, with_chats = set(), []
        for file in sorted(files, key=lambda file: file.path.suffix.lower() in PICTURES):
            with self.outcome.trying(str(file.path), is_quiet=file.path in portraits):
                if self._is_archive(file) or chats_in(decode_text(file.read()), file.path):
                    with_chats.append(file)
                    continue
                picture = picture_beside(file, pictures)
                if self._document(file, picture).kind in ("character", "persona") and picture:
                    portraits.add(picture.path)
        for file in with_chats:
            with self.outcome.trying(str(file.path)):
                if self._is_archive(file):
                    self._archive(file)
                else:
                    self._chats(chats_in(decode_text(file.read()), file.path) or (), file)
        self._intake.flush()

    def _part_of_an_app(self, found: Part) -> None:
        match found:
            case ModelFolder(path):
                self._to.models.bring(path, self.outcome)
            case TavernSettings(path):
                for persona in tavern_personas(parse_document(File(path).read())):
                    self.outcome.add(self._to.gallery.import_persona(persona))
            case UnpackedBackup(path):
                with zipped_again(path) as archive:
                    self._restore(archive, str(path))
            case Notebook(path) if text := tidied(decode_text(File(path).read())):
                name = made_safe(path.stem, "Notebook")
                name, is_new = self._notebooks.put(name, {".txt": text.encode()})
                self.outcome.add(Imported("notebook", name, name, is_new=is_new))

    @cached_property
    def _notebooks(self) -> Placer:
        return Placer(self._to.data / "notebooks")

    def _document(self, file: File, picture: File | None) -> Imported:
        if not (data := file.read()).strip():
            raise bad_file("It is empty.")
        if len(data) > LARGEST_BYTES:
            raise bad_file(f"It holds no chats, and is larger than {LARGEST_BYTES >> 20} MiB.")
        name, portrait = file.path.name, picture.read() if picture else None
        imported = self._to.gallery.import_file(data, name, portrait) or self._preset(data, name)
        if not imported:
            raise bad_file(_why_unknown(data, file.path.suffix.lower()))
        self.outcome.add(imported)
        if imported.kind == "character":
            self._links.note(file.path.stem, imported)
        return imported

    def _preset(self, data: bytes, file_name: str) -> Imported | None:
        before = self._to.presets.names()
        if not (preset := self._to.presets.import_file(data, file_name)):
            return None
        return Imported("preset", preset.name, preset.name, preset.notes, preset.name not in before)

    def _is_archive(self, file: File) -> bool:
        """A zip that is no CHARX card."""
        with file.open() as opened:
            if opened.read(4) != zips.SIGNATURE or file.path.suffix.lower() == ".charx":
                return False
            names = zips.open_zip(opened).namelist()
        return backups.MANIFEST in names or any(map(_is_conversations, names))

    def _archive(self, file: File) -> None:
        with file.open() as opened, zips.open_zip(opened) as archive:
            if backups.MANIFEST in archive.namelist():
                self._restore(archive, str(file.path))
                return
            zips.check_size(archive)
            for name in filter(_is_conversations, dict.fromkeys(archive.namelist())):
                chats = chats_in(decode_text(zips.unpacked(archive, name)), PurePosixPath(name))
                self._chats(chats or [Damage(f"Its {name} holds no chats.")], file)

    def _restore(self, archive: zipfile.ZipFile, source: str) -> None:
        restoration = Restoration(archive, source, self._to.data, self.outcome)
        self.outcome.has_backup = True
        restoration.restore_files()
        restoration.restore_chats(self._intake)
        with self.outcome.trying(f"{source}: {backups.SETTINGS}"):
            settings = restoration.document(backups.SETTINGS)
            self._to.settings.restore(settings, restoration.followed, self.outcome)

    def _chats(self, chats: Iterable[Read], file: File) -> None:
        changed_at = file.changed_at
        for read in chats:
            if isinstance(read, Damage):
                self.outcome.skipped.append(Skipped(str(file.path), read.problem))
            elif isinstance(read, Draft):
                character, notes = self._links.character(read.character)
                notes += [f"{what} were left out." for what in +read.left_out]
                self._intake.add(finished(read, character, changed_at), {}, notes)
            else:
                setup, notes = self._links.present(read.whole.chat.setup)
                whole = replace(read.whole, chat=replace(read.whole.chat, setup=setup))
                self._intake.add(whole, read.prompts, notes)


def _why_unknown(data: bytes, suffix: str) -> str:
    """If it is damaged, that is the better reason."""
    if suffix == ".json" and isinstance(first := next(values_in(decode_text(data)), None), Damage):
        return first.problem
    if suffix in DOCUMENTS:
        parse_document(data)
    return "It is not a chat, character, lorebook, persona, preset or backup."


def _found_at(path: Path) -> Iterator[Found]:
    path = Path(os.path.abspath(path))  # the folders above a chat say whose it is
    if os.path.isdir(path):
        yield from list(found_in(path)) or [Skipped(str(path), "It holds nothing to import.")]
    else:
        yield named(path)


def _is_conversations(member: str) -> bool:
    return bool(CONVERSATIONS.fullmatch(member.rpartition("/")[2]))
