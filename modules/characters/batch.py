"""Imports files that were chosen together, each by itself."""

from collections.abc import Iterable
from dataclasses import dataclass

from loaders.errors import LoadstoneError
from modules.characters.folder import SUFFIXES
from modules.characters.formats import stem
from modules.characters.gallery import Gallery, Imported
from modules.characters.pictures import is_picture
from modules.files import parse_document


@dataclass(frozen=True)
class Outcome:
    file_name: str
    imported: Imported | None
    problem: str = ""


def import_files(gallery: Gallery, files: Iterable[tuple[str, bytes]]) -> list[Outcome]:
    """A picture with no card goes to the character of its stem, as text-generation-webui has it."""
    outcomes = []
    spare: dict[str, tuple[Outcome, bytes]] = {}
    for name, data in sorted(files, key=lambda file: not is_picture(file[1])):
        refusal, picture = spare.get(stem(name), (None, None))
        outcome = _import(gallery, name, data, picture)
        outcomes.append(outcome)
        if not outcome.imported and is_picture(data):
            spare[stem(name)] = outcome, data
        elif refusal in outcomes and outcome.imported and outcome.imported.kind == "character":
            outcomes.remove(refusal)
    return outcomes


def _import(gallery: Gallery, name: str, data: bytes, picture: bytes | None) -> Outcome:
    try:
        if imported := gallery.import_file(data, name, picture):
            return Outcome(name, imported)
        if name.lower().endswith(SUFFIXES):
            parse_document(data)  # if it is damaged, that is the better reason
    except LoadstoneError as error:
        return Outcome(name, None, str(error))
    return Outcome(name, None, "It is not a card, a lorebook or a persona.")
