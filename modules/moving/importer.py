"""Imports files and folders. Nothing is replaced, and one bad file does not stop the others."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from loaders.errors import LoadstoneError
from modules.chat import importing
from modules.moving.outcome import Outcome, Skipped


@dataclass(frozen=True)
class Importer:
    documents: importing.Importer

    def import_file(self, data: bytes, name: str) -> Outcome:
        return self.import_files([(name, data)])

    def import_files(self, files: Iterable[tuple[str, bytes]]) -> Outcome:
        outcome = Outcome()
        for name, data in files:
            try:
                outcome.imported.append(self.documents.import_file(data, name))
            except LoadstoneError as error:
                outcome.skipped.append(Skipped(name, str(error)))
        return outcome

    def import_paths(self, paths: Sequence[Path]) -> Outcome:
        done = self.documents.import_paths(paths)
        return Outcome(done.imported, skipped=[Skipped(s.path, s.reason) for s in done.skipped])
